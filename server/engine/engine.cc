#include "server/engine/engine.h"

#include <algorithm>

#include <absl/log/log.h>
#include <absl/time/clock.h>

#include "kernels/core/error.h"
#include "kernels/runtime/lock.h"
#include "server/engine/reply_round.h"

namespace deformd::server {
namespace {

constexpr int64_t kMaxKernels = 256;

// A CPU's kernels use all of its threads. A GPU can upload, compute and download at once.
int DefaultLanes(const Device& device) { return device.info().kind == DeviceKind::kCpu ? 1 : 3; }

// Whether it would hold a thread for no longer than tens of microseconds.
bool IsTiny(const Plan& plan) { return FitsIn(plan, 256 << 10, 1e7); }

std::vector<const Request*> RequestsOf(const auto& jobs) {
  std::vector<const Request*> requests;
  requests.reserve(jobs.size());
  for (const auto& job : jobs) requests.push_back(job.request.get());
  return requests;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Device& device, Observer& observer,
                                                       const EngineOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const MemoryLimits limits, DivideMemory(device, options.cache_bytes));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> weights_stream, device.CreateStream());
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> probe_stream, device.CreateStream());
  std::unique_ptr<Engine> engine(new Engine(device, observer, limits, options,
                                            std::move(weights_stream), std::move(probe_stream)));
  const auto make_lane = [&] {
    return Lane::Create(device, engine->weights_, options.in_place_bytes);
  };
  // A CPU's kernels would start a team of threads for every caller.
  if (device.info().kind != DeviceKind::kCpu) {
    ABSL_ASSIGN_OR_RETURN(Lane lane, make_lane());
    engine->callers_lane_.emplace(std::move(lane));
  }
  const int lanes = options.lanes > 0 ? options.lanes : DefaultLanes(device);
  for (int index = 0; index < lanes; ++index) {
    ABSL_ASSIGN_OR_RETURN(Lane lane, make_lane());
    ABSL_ASSIGN_OR_RETURN(Lane side_lane, make_lane());
    engine->threads_.emplace_back(&Engine::Serve, engine.get(),
                                  Worker{std::move(lane), std::move(side_lane)});
  }
  return engine;
}

Engine::Engine(Device& device, Observer& observer, const MemoryLimits& limits,
               const EngineOptions& options, std::unique_ptr<Stream> weights_stream,
               std::unique_ptr<Stream> probe_stream)
    : device_(device),
      observer_(observer),
      limits_(limits),
      max_work_(options.max_work),
      kernels_(kMaxKernels),
      admission_(device, limits, options.max_work),
      weights_(device, std::move(weights_stream), limits.cache_bytes),
      watch_(device.info(), std::move(probe_stream), options.watch),
      queue_(options.batch) {}

Engine::~Engine() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
}

absl::StatusOr<SharedPlan> Engine::PlanFor(std::string_view op, const ByName<TensorSpec>& inputs,
                                           const ByName<AttributeValue>& attributes,
                                           std::span<const std::string> outputs) {
  ABSL_ASSIGN_OR_RETURN(Plan plan, MakePlan(op, inputs, attributes, outputs, device_.info(),
                                            {.slice_bytes = limits_.slice_bytes}));
  plan.kernel = kernels_.Insert(plan.key, std::move(plan.kernel), 1);
  return std::make_shared<const Plan>(std::move(plan));
}

std::vector<absl::StatusOr<Ticket>> Engine::Submit(std::vector<Submission> submissions) {
  std::vector<absl::StatusOr<Ticket>> tickets(submissions.size(), Ticket{});
  std::vector<OnReply*> callbacks;
  for (size_t index = 0; index < submissions.size(); ++index) {
    if (const absl::Status sealed = admission_.Seal(*submissions[index].request); sealed.ok()) {
      callbacks.push_back(&submissions[index].on_reply);
    } else {
      tickets[index] = sealed;
    }
  }
  if (callbacks.empty()) return tickets;
  if (const absl::Status lost = watch_.Cover(callbacks); !lost.ok()) {
    std::ranges::fill(tickets, lost);
    return tickets;
  }
  const bool may_run_at_once = submissions.front().urgency.may_run_at_once;
  const absl::Time now = absl::Now();
  auto lock = LockSoon(mutex_);
  for (size_t index = 0; index < submissions.size(); ++index) {
    if (tickets[index].ok()) tickets[index] = Enqueue(std::move(submissions[index]), now);
  }
  if (may_run_at_once && CanRunAtOnce()) {
    ++running_;
    std::vector<Job> batch = NextBatch(std::move(lock), /*small_only=*/true);
    RunBatch(*callers_lane_, batch);
    --running_;
  } else {
    lock.unlock();
    wake_.notify_one();
  }
  return tickets;
}

absl::StatusOr<Ticket> Engine::Submit(std::unique_ptr<Request> request, Urgency urgency,
                                      OnReply on_reply) {
  std::vector<Submission> one;
  one.emplace_back(std::move(request), urgency, std::move(on_reply));
  return Submit(std::move(one)).front();
}

Ticket Engine::Enqueue(Submission submission, absl::Time now) {
  auto& [request, urgency, on_reply] = submission;
  const int64_t bytes = request->batch_bytes();
  const Ticket ticket = queue_.Add({request->batch_key, bytes, urgency.priority, urgency.deadline});
  jobs_.emplace(ticket, Job{std::move(request), std::move(on_reply), ticket, now, urgency.deadline,
                            queue_.IsHuge(bytes)});
  return ticket;
}

bool Engine::CanRunAtOnce() const {
  if (!callers_lane_ || running_ > 0 || jobs_.size() != 1) return false;
  const Job& job = jobs_.begin()->second;
  return !job.huge && IsTiny(*job.request->plan);
}

void Engine::Cancel(Ticket ticket, const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  if (running_huge_.contains(ticket)) running_huge_[ticket] = reason.code();
  if (!queue_.Remove(ticket)) return;
  std::vector<Job> cancelled = TakeJobs({ticket});
  lock.unlock();
  cancelled.front().Finish(reason);
}

absl::Duration Engine::RetryAfter() const {
  return std::clamp(absl::Microseconds(last_batch_micros_.load()), absl::Milliseconds(5),
                    absl::Seconds(1));
}

EngineStats Engine::stats() const {
  const std::scoped_lock lock(mutex_);
  return {queue_.size(), admission_.admitted_bytes(), admission_.tensor_stats(), weights_.stats()};
}

void Engine::Job::Finish(absl::StatusOr<Reply> reply) {
  request.reset();
  std::exchange(on_reply, nullptr)(std::move(reply));
}

void Engine::Serve(Worker worker) {
  while (true) {
    auto lock = LockSoon(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    ++running_;
    std::vector<Job> batch = NextBatch(std::move(lock), /*small_only=*/false);
    if (!batch.empty() && batch.front().huge) {
      RunHuge(worker, batch.front());
    } else {
      RunBatch(worker.lane, batch);
    }
    --running_;
  }
}

std::vector<Engine::Job> Engine::NextBatch(std::unique_lock<std::mutex> lock, bool small_only) {
  std::vector<Job> expired = TakeJobs(queue_.TakeExpired(absl::Now()));
  std::vector<Job> batch = TakeJobs(small_only ? queue_.TakeSmallBatch() : queue_.TakeBatch());
  if (!batch.empty() && batch.front().huge) {
    running_huge_.emplace(batch.front().ticket, absl::StatusCode::kOk);
  }
  const bool more = !jobs_.empty();
  lock.unlock();
  if (more) wake_.notify_one();  // Requests that came together woke only one lane.
  for (Job& job : expired) {
    job.Finish(absl::DeadlineExceededError("the deadline passed while the request was queued"));
  }
  return batch;
}

std::vector<Engine::Job> Engine::TakeJobs(const std::vector<Ticket>& tickets) {
  std::vector<Job> jobs;
  jobs.reserve(tickets.size());
  for (const Ticket ticket : tickets) jobs.push_back(std::move(jobs_.extract(ticket).mapped()));
  return jobs;
}

void Engine::RunBatch(Lane& lane, std::span<Job> batch, const Lane::Pause& pause) {
  if (batch.empty()) return;
  std::vector<std::span<Job>> parts = {batch};
  while (!parts.empty()) {
    const std::span<Job> jobs = parts.back();
    parts.pop_back();
    const absl::Time start = absl::Now();
    absl::StatusOr<Lane::Outcome> outcome = RunOnDevice(lane, RequestsOf(jobs), pause);
    if (outcome.ok()) {
      Complete(jobs, start, *std::move(outcome));
    } else if (jobs.size() > 1) {
      // Halving finds a size that fits, or the member that is to blame.
      parts.push_back(jobs.subspan(jobs.size() / 2));
      parts.push_back(jobs.first(jobs.size() / 2));
    } else {
      Job& job = jobs.front();
      const absl::Status failure = WithContext(job.request->schema().name, outcome.status());
      const bool dropped = absl::IsCancelled(failure) || absl::IsDeadlineExceeded(failure);
      LOG_IF_EVERY_N_SEC(WARNING, !dropped, 1) << "a launch failed: " << failure.message();
      job.Finish(failure);
    }
  }
}

absl::StatusOr<Lane::Outcome> Engine::RunOnDevice(Lane& lane, std::span<const Request* const> batch,
                                                  const Lane::Pause& pause) {
  std::unique_lock turn(turnstile_);
  std::shared_lock shared(device_access_);
  turn.unlock();
  absl::StatusOr<Lane::Outcome> outcome = watch_.Run(lane, batch, pause);
  shared.unlock();
  if (batch.size() > 1 || !absl::IsResourceExhausted(outcome.status())) return outcome;

  // Other batches or idle weights may hold the memory that this request lacks.
  turn.lock();
  const std::scoped_lock alone(device_access_);
  outcome = watch_.Run(lane, batch, pause);
  if (!absl::IsResourceExhausted(outcome.status())) return outcome;
  weights_.EvictUnused();
  return watch_.Run(lane, batch, pause);
}

void Engine::Complete(std::span<Job> jobs, absl::Time start, Lane::Outcome outcome) {
  last_batch_micros_ = absl::ToInt64Microseconds(absl::Now() - start);
  observer_.OnBatch(outcome.report);
  ReplyRound round;
  for (size_t index = 0; index < jobs.size(); ++index) {
    Job& job = jobs[index];
    outcome.timing.queue = start - job.queued_at;
    const absl::Status values = job.request->plan->FaultStatus(outcome.faults[index]);
    job.Finish(values.ok() ? job.request->TakeReply(outcome.timing) : values);
  }
}

void Engine::RunHuge(Worker& worker, Job& job) {
  RunBatch(worker.lane, {&job, 1}, [&](absl::Duration slice_time) -> absl::Status {
    ABSL_RETURN_IF_ERROR(CheckStillWanted(job));
    // Equal time for both sides, so that neither starves.
    RunSmallBatches(worker, absl::Now() + slice_time);
    return absl::OkStatus();
  });
  {
    const std::scoped_lock lock(mutex_);
    running_huge_.erase(job.ticket);
  }
  RunBatch(worker.lane, worker.postponed);
  worker.postponed.clear();
}

absl::Status Engine::CheckStillWanted(const Job& huge) const {
  if (absl::Now() >= huge.deadline) {
    return absl::DeadlineExceededError("the deadline passed while the request was running");
  }
  const std::scoped_lock lock(mutex_);
  return {running_huge_.at(huge.ticket), "the request was dropped while it was running"};
}

void Engine::RunSmallBatches(Worker& worker, absl::Time until) {
  while (worker.postponed.empty()) {
    std::vector<Job> batch = NextBatch(std::unique_lock(mutex_), /*small_only=*/true);
    if (batch.empty()) return;
    const absl::Time start = absl::Now();
    // This thread already has access to the device, and cannot wait for memory that it holds.
    absl::StatusOr<Lane::Outcome> outcome = watch_.Run(worker.side_lane, RequestsOf(batch));
    if (outcome.ok()) {
      Complete(batch, start, *std::move(outcome));
    } else {
      worker.postponed = std::move(batch);
    }
    if (absl::Now() >= until) return;
  }
}

}  // namespace deformd::server

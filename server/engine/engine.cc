#include "server/engine/engine.h"

#include <absl/log/log.h>
#include <absl/time/clock.h>

#include "kernels/core/error.h"

namespace deformd::server {
namespace {

// A CPU's kernels use all of its threads. A GPU can upload, compute and download at once.
int DefaultLanes(const Device& device) { return device.info().kind == DeviceKind::kCpu ? 1 : 3; }

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Device& device, Observer& observer,
                                                       const EngineOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const MemoryLimits limits, DivideMemory(device, options.cache_bytes));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> weights_stream, device.CreateStream());
  std::unique_ptr<Engine> engine(
      new Engine(device, observer, limits, options.batch, std::move(weights_stream)));
  const int lanes = options.lanes > 0 ? options.lanes : DefaultLanes(device);
  for (int index = 0; index < lanes; ++index) {
    ABSL_ASSIGN_OR_RETURN(Lane lane, Lane::Create(device, engine->weights_));
    engine->threads_.emplace_back(&Engine::Serve, engine.get(), std::move(lane));
  }
  return engine;
}

Engine::Engine(Device& device, Observer& observer, const MemoryLimits& limits, BatchLimits batch,
               std::unique_ptr<Stream> weights_stream)
    : device_(device),
      observer_(observer),
      limits_(limits),
      admission_(device, limits),
      weights_(device, std::move(weights_stream), limits.cache_bytes),
      queue_(batch) {}

Engine::~Engine() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
}

absl::StatusOr<Plan> Engine::PlanFor(std::string_view op, const ByName<TensorSpec>& inputs,
                                     const ByName<AttributeValue>& attributes,
                                     std::span<const std::string> outputs) const {
  return MakePlan(op, inputs, attributes, outputs, device_.info(),
                  {.slice_bytes = limits_.slice_bytes});
}

absl::StatusOr<Ticket> Engine::Submit(std::unique_ptr<Request> request, Urgency urgency,
                                      OnReply on_reply) {
  ABSL_RETURN_IF_ERROR(admission_.Seal(*request));
  BatchQueue::Entry entry{request->batch_key, request->batch_bytes(), urgency.priority,
                          urgency.deadline};
  std::unique_lock lock(mutex_);
  const Ticket ticket = queue_.Add(std::move(entry));
  jobs_.emplace(ticket, Job{std::move(request), std::move(on_reply), absl::Now()});
  lock.unlock();
  wake_.notify_one();
  return ticket;
}

void Engine::Cancel(Ticket ticket, const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  if (!queue_.Remove(ticket)) return;
  std::vector<Job> cancelled = TakeJobs({ticket});
  lock.unlock();
  cancelled.front().Finish(reason);
}

EngineStats Engine::stats() const {
  const std::scoped_lock lock(mutex_);
  return {queue_.size(), admission_.admitted_bytes(), admission_.tensor_stats(), weights_.stats()};
}

void Engine::Job::Finish(absl::StatusOr<Reply> reply) {
  request.reset();
  std::exchange(on_reply, nullptr)(std::move(reply));
}

void Engine::Serve(Lane lane) {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    std::vector<Job> expired = TakeJobs(queue_.TakeExpired(absl::Now()));
    std::vector<Job> batch = TakeJobs(queue_.TakeBatch());
    lock.unlock();
    for (Job& job : expired) {
      job.Finish(absl::DeadlineExceededError("the deadline passed while the request was queued"));
    }
    if (!batch.empty()) RunBatch(lane, batch);
  }
}

std::vector<Engine::Job> Engine::TakeJobs(const std::vector<Ticket>& tickets) {
  std::vector<Job> jobs;
  jobs.reserve(tickets.size());
  for (const Ticket ticket : tickets) jobs.push_back(std::move(jobs_.extract(ticket).mapped()));
  return jobs;
}

void Engine::RunBatch(Lane& lane, std::span<Job> batch) {
  std::vector<std::span<Job>> parts = {batch};
  while (!parts.empty()) {
    const std::span<Job> jobs = parts.back();
    parts.pop_back();
    const absl::Status status = RunTogether(lane, jobs);
    if (status.ok()) continue;
    if (jobs.size() > 1) {
      // Halving finds a size that fits, or the member that is to blame.
      parts.push_back(jobs.subspan(jobs.size() / 2));
      parts.push_back(jobs.first(jobs.size() / 2));
    } else {
      const absl::Status failure = WithContext(jobs.front().request->schema().name, status);
      LOG_EVERY_N_SEC(WARNING, 1) << "a launch failed: " << failure.message();
      jobs.front().Finish(failure);
    }
  }
}

absl::Status Engine::RunTogether(Lane& lane, std::span<Job> jobs) {
  const absl::Time start = absl::Now();
  std::vector<const Request*> batch;
  for (const Job& job : jobs) batch.push_back(job.request.get());
  ABSL_ASSIGN_OR_RETURN(Lane::Outcome outcome, RunOnDevice(lane, batch));
  observer_.OnBatch(outcome.report);
  for (size_t index = 0; index < jobs.size(); ++index) {
    Job& job = jobs[index];
    outcome.timing.queue = start - job.queued_at;
    const absl::Status values = job.request->plan.FaultStatus(outcome.faults[index]);
    job.Finish(values.ok() ? absl::StatusOr<Reply>(job.request->TakeReply(outcome.timing))
                           : values);
  }
  return absl::OkStatus();
}

absl::StatusOr<Lane::Outcome> Engine::RunOnDevice(Lane& lane,
                                                  std::span<const Request* const> batch) {
  std::unique_lock turn(turnstile_);
  std::shared_lock shared(device_access_);
  turn.unlock();
  absl::StatusOr<Lane::Outcome> outcome = lane.Run(batch);
  shared.unlock();
  if (batch.size() > 1 || !absl::IsResourceExhausted(outcome.status())) return outcome;

  // Other batches or idle weights may hold the memory that this request lacks.
  turn.lock();
  const std::scoped_lock alone(device_access_);
  outcome = lane.Run(batch);
  if (!absl::IsResourceExhausted(outcome.status())) return outcome;
  weights_.EvictUnused();
  return lane.Run(batch);
}

}  // namespace deformd::server

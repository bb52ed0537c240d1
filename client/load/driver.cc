#include "client/load/driver.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <random>

#include <sys/prctl.h>

#include "kernels/core/error.h"
#include "kernels/runtime/host_limits.h"
#include "kernels/runtime/lock.h"

namespace deformd::load {
namespace {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

// Times are seconds from the step's start.
constexpr double kTick = 0.2;
constexpr double kLastCall = 0.1;  // How long past its end an open loop may still catch up.
constexpr double kNever = 1e12;

PhaseTimes PhasesOf(const Timing& timing, double latency) {
  const auto ms = [](absl::Duration time) {
    return std::max(0.0, absl::ToDoubleMilliseconds(time));
  };
  const absl::Duration named = timing.queue + timing.upload + timing.compute + timing.download;
  return {ms(timing.queue),    ms(timing.upload),        ms(timing.compute),
          ms(timing.download), ms(timing.total - named), std::max(0.0, latency - ms(timing.total))};
}

std::discrete_distribution<size_t> MixOf(const std::vector<Job>& jobs) {
  std::vector<double> weights(jobs.size());
  std::ranges::transform(jobs, weights.begin(), &Job::weight);
  return {weights.begin(), weights.end()};
}

class StepRunner {
 public:
  StepRunner(const Rig& rig, const Pace& pace, double seconds)
      : rig_(rig), mix_(MixOf(rig.jobs)), random_(rig.options.seed) {
    step_.pace = pace;
    step_.planned_seconds = seconds;
    step_.by_workload.resize(rig.jobs.size());
    step_.by_server.resize(rig.servers.size());
  }

  Step Run() && {
    const std::clock_t cpu_start = std::clock();
    Lock lock(mutex_);
    if (step_.pace.open_loop()) {
      FollowSchedule(lock);
    } else {
      for (int call = 0; call < step_.pace.concurrency; ++call) Send(Now(), lock);
    }
    Await(step_.planned_seconds, lock, [&] { return step_.interrupted; });
    Await(kNever, lock, [&] { return in_flight_ == 0; });
    step_.elapsed_seconds = Now();
    const double cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
    step_.cpu_share = cpu_seconds / step_.elapsed_seconds / ReadHostLimits().threads;
    step_.checks = rig_.checker.Collect();
    return std::move(step_);
  }

 private:
  struct Call {
    double due;  // Latency counts from here.
    size_t job;
    const Variant* variant;
    size_t server;
    bool check;
    int slot = 0;  // Of its outputs, in a shared region.
  };

  double Now() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  void FollowSchedule(Lock& lock) {
    // Linux otherwise lets every wait run 50 microseconds over.
    prctl(PR_SET_TIMERSLACK, 1UL);
    const auto has_room = [&] { return in_flight_ < rig_.options.max_in_flight; };
    const double cutoff = step_.planned_seconds + kLastCall;
    double held_until = 0;
    Arrivals arrivals(step_.pace, step_.planned_seconds, random_());
    for (; !arrivals.done(); arrivals.Advance()) {
      Await(arrivals.next(), lock, [&] { return step_.interrupted; });
      if (!has_room()) {
        step_.hit_in_flight_limit = true;
        Await(cutoff, lock, has_room);
        held_until = Now();
      }
      if (step_.interrupted) return;
      const double now = Now();
      if (now >= cutoff) break;
      step_.send_lag.Add(1000 * (now - std::max(arrivals.next(), held_until)));
      Send(arrivals.next(), lock);
    }
    step_.unsent = arrivals.remaining();
  }

  // Waits for `ready`, but not past `until`.
  template <typename Ready>
  void Await(double until, Lock& lock, const Ready& ready) {
    while (true) {
      if (Now() >= next_tick_) Tick(lock);
      const double now = Now();
      if (ready() || now >= until) return;
      changed_.wait_for(lock, std::chrono::duration<double>(std::min(until, next_tick_) - now));
    }
  }

  void Tick(Lock& lock) {
    step_.elapsed_seconds = Now();
    next_tick_ = step_.elapsed_seconds + kTick;
    step_.interrupted = rig_.options.interrupt && *rig_.options.interrupt;
    const Step so_far = step_;
    lock.unlock();
    if (so_far.interrupted) stop_.request_stop();
    if (rig_.options.on_progress) rig_.options.on_progress(so_far);
    lock.lock();
  }

  void Send(double due, Lock& lock) {
    const size_t job = mix_(random_);
    const std::vector<Variant>& variants = rig_.jobs[job].variants;
    Call call{due, job, &variants[random_() % variants.size()], sent_++ % rig_.servers.size(),
              std::bernoulli_distribution(rig_.options.check_fraction)(random_)};
    ++in_flight_;
    lock.unlock();
    CallOptions options{.timeout = rig_.options.timeout, .stop = stop_.get_token()};
    // A refusal is counted, where a retry would pass it off as latency.
    options.retry_for = absl::ZeroDuration();
    const Server& server = rig_.servers[call.server];
    if (server.shared) call.slot = server.shared->TakeSlot();
    server.client->RunAsync(
        server.shared ? server.shared->RequestFor(*call.variant, call.slot) : call.variant->request,
        options, [this, call](absl::StatusOr<Reply> reply) { Finish(call, std::move(reply)); });
    lock = LockSoon(mutex_);
  }

  void Finish(const Call& call, absl::StatusOr<Reply> reply) {
    const double latency = 1000 * (Now() - call.due);
    const absl::StatusOr<Success> outcome = Accept(call, std::move(reply), latency);
    if (SharedTraffic* const shared = rig_.servers[call.server].shared.get()) {
      shared->ReturnSlot(call.slot, !outcome.ok() && !absl::IsResourceExhausted(outcome.status()));
    }
    auto lock = LockSoon(mutex_);
    if (outcome.ok() || !step_.interrupted) Record(call, outcome);
    if (!step_.pace.open_loop() && !step_.interrupted && Now() < step_.planned_seconds) {
      Send(Now(), lock);
    }
    // Last, since the step may end as soon as no call is in flight.
    --in_flight_;
    if (in_flight_ == 0 || in_flight_ == rig_.options.max_in_flight - 1) changed_.notify_one();
  }

  // Lets go of the reply, so that the next call can reuse its memory.
  absl::StatusOr<Success> Accept(const Call& call, absl::StatusOr<Reply> reply, double latency) {
    if (!reply.ok()) return reply.status();
    const Server& server = rig_.servers[call.server];
    int64_t bytes = BytesOf(call.variant->request.inputs) + BytesOf(reply->outputs);
    for (const auto& [name, spec] : reply->shared_outputs) bytes += spec.bytes();
    const Success success{latency, PhasesOf(reply->timing, latency), reply->timing.batch_size,
                          bytes, reply->failovers};
    if (!call.check || (server.shared && !server.shared->IsTrusted(call.slot))) return success;
    if (server.shared) {
      ABSL_ASSIGN_OR_RETURN(reply->outputs,
                            server.shared->ReadOutputs(call.variant->output_specs, call.slot));
    }
    rig_.checker.Offer(
        {&rig_.jobs[call.job], call.variant, server.address, std::move(reply->outputs)});
    return success;
  }

  void Record(const Call& call, const absl::StatusOr<Success>& outcome) {
    for (Tally* tally : {&step_.all, &step_.by_workload[call.job], &step_.by_server[call.server]}) {
      if (outcome.ok()) {
        tally->Add(*outcome);
      } else {
        ++tally->failed;
      }
    }
    if (outcome.ok()) return;
    const absl::Status& error = outcome.status();
    step_.errors[absl::StatusCodeToString(error.code())].Add(error.message());
    if (!absl::IsResourceExhausted(error) && !absl::IsDeadlineExceeded(error)) {
      step_.faults.Add(error.message());
    }
  }

  const Rig& rig_;
  const Clock::time_point start_ = Clock::now();
  std::stop_source stop_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Step step_;
  std::discrete_distribution<size_t> mix_;
  std::mt19937_64 random_;
  size_t sent_ = 0;
  int in_flight_ = 0;
  double next_tick_ = 0;
};

}  // namespace

Step RunStep(const Rig& rig, const Pace& pace, double seconds) {
  return StepRunner(rig, pace, seconds).Run();
}

}  // namespace deformd::load

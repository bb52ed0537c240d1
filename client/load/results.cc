#include "client/load/results.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace deformd::load {
namespace {

// Bucket i holds the times up to kShortest * kGrowth^i.
constexpr double kShortest = 1e-3;
constexpr double kGrowth = 1.005;

}  // namespace

void Histogram::Add(double time) {
  const auto bucket = static_cast<size_t>(
      std::ceil(std::log(std::max(time, kShortest) / kShortest) / std::log(kGrowth)));
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  sum_ += time;
  max_ = std::max(max_, time);
}

double Histogram::Quantile(double fraction) const {
  const double rank = std::max(1.0, fraction * static_cast<double>(count_));
  int64_t seen = 0;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (seen >= rank) return std::min(kShortest * std::pow(kGrowth, bucket), max_);
  }
  return std::numeric_limits<double>::quiet_NaN();
}

void Tally::Add(const Success& success) {
  latency.Add(success.latency);
  resent += success.failovers > 0;
  for (size_t phase = 0; phase < kPhases.size(); ++phase)
    phase_sums[phase] += success.phases[phase];
  launches += 1.0 / std::max(success.batch_size, 1);
  bytes += success.bytes;
}

PhaseTimes Tally::mean_phases() const {
  PhaseTimes means = phase_sums;
  for (double& mean : means) mean /= static_cast<double>(succeeded());
  return means;
}

void Trouble::Add(std::string_view message) {
  if (count++ == 0) first = message;
}

bool Step::Sustains(double p99_limit) const {
  // A short step can end before its backlog has pushed the p99 past the limit.
  const double drain_seconds = elapsed_seconds - planned_seconds;
  const bool kept_up = drain_seconds <= 0.05 * planned_seconds + all.latency.Quantile(0.5) / 1000;
  return kept_up && all.latency.Quantile(0.99) <= p99_limit && all.failed == 0 && unsent == 0 &&
         checks.wrong.count == 0 && !interrupted;
}

std::optional<std::string> Step::ToolBottleneck() const {
  if (cpu_share > 0.8) {
    return "it used " + std::to_string(std::lround(100 * cpu_share)) + "% of its CPU cores";
  }
  // Timers alone can be a millisecond late.
  const double lag = send_lag.Quantile(0.99);
  if (lag > 1 && lag > all.latency.Quantile(0.99) / 4) {
    return "it sent 1% of requests at least " + std::to_string(static_cast<int64_t>(lag)) +
           " ms late";
  }
  return std::nullopt;
}

const Step* Results::Best() const {
  const auto merit = [&](const Step& step) {
    return p99_limit ? step.pace.rate : step.throughput();
  };
  const Step* best = nullptr;
  for (const Step& step : steps) {
    if (p99_limit && !step.Sustains(*p99_limit)) continue;
    if (!best || merit(step) > merit(*best)) best = &step;
  }
  return best;
}

const Step& Results::Headline() const {
  const Step* best = Best();
  return best ? *best : steps.back();
}

int64_t Results::Failed() const {
  int64_t failed = 0;
  for (const Step& step : steps) failed += step.all.failed;
  return failed;
}

Checks Results::AllChecks() const {
  Checks all = warm_up_checks;
  for (const Step& step : steps) {
    all.checked += step.checks.checked;
    if (all.wrong.count == 0) all.wrong.first = step.checks.wrong.first;
    all.wrong.count += step.checks.wrong.count;
  }
  return all;
}

std::optional<std::string> Results::Failure() const {
  if (const Checks checks = AllChecks(); checks.wrong.count > 0) {
    return "wrong results in " + std::to_string(checks.wrong.count) + " of " +
           std::to_string(checks.checked) + " checked replies; the first: " + checks.wrong.first;
  }
  for (const Step& step : steps) {
    if (step.interrupted) return "interrupted";
    if (step.faults.count > 0) return "requests failed; the first: " + step.faults.first;
  }
  if (Headline().all.succeeded() == 0) return "no request succeeded";
  if (!Best()) return "no rate was sustained within the p99 limit";
  return std::nullopt;
}

}  // namespace deformd::load

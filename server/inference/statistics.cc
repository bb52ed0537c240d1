#include "server/inference/statistics.h"

#include <cmath>

#include <absl/time/clock.h>

#include "server/inference/models.h"

namespace deformd::server::oip {
namespace {

void Count(absl::Duration time, inference::StatisticDuration& total) {
  total.set_count(total.count() + 1);
  total.set_ns(total.ns() + absl::ToInt64Nanoseconds(time));
}

}  // namespace

void Statistics::Add(const Operator& op, absl::Time arrival, const absl::StatusOr<Reply>& result) {
  const absl::Time now = absl::Now();
  const std::scoped_lock lock(mutex_);
  auto& [statistics, launches] = totals_[&op];
  statistics.set_last_inference(absl::ToUnixMillis(now));
  inference::InferStatistics& phases = *statistics.mutable_inference_stats();
  Count(now - arrival, result.ok() ? *phases.mutable_success() : *phases.mutable_fail());
  if (!result.ok()) return;

  const Timing& timing = result->timing;
  Count(timing.queue, *phases.mutable_queue());
  Count(timing.upload, *phases.mutable_compute_input());
  Count(timing.compute, *phases.mutable_compute_infer());
  Count(timing.download, *phases.mutable_compute_output());
  launches += 1.0 / timing.batch_size;
  statistics.set_inference_count(phases.success().count());
  statistics.set_execution_count(std::llround(launches));
}

inference::ModelStatistics Statistics::Of(const Operator& op) const {
  const std::scoped_lock lock(mutex_);
  inference::ModelStatistics statistics;
  if (const auto found = totals_.find(&op); found != totals_.end()) {
    statistics = found->second.statistics;
  }
  statistics.set_name(op.schema.name);
  statistics.set_version(kModelVersion);
  return statistics;
}

}  // namespace deformd::server::oip

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

#include "client/workloads/workload.h"
#include "kernels/ops/plan.h"
#include "tests/bench/stopwatch.h"

namespace deformd::bench {

// In place of a path's name, leaves the choice to the plan.
inline constexpr std::string_view kAnyPath = "auto";

// A row in one type, layout and direction. Every path runs on the same inputs.
struct Case {
  Workload workload;
  WorkloadOptions options;
};

struct Settings {
  std::vector<std::string> paths = {std::string(kAnyPath)};
  int64_t slice_bytes = PlanOptions().slice_bytes;
  int repeats = 20;
};

struct Measurement {
  Case of;  // With its type filled in, if it has a request.
  std::string asked_path;
  std::string path = {};
  std::optional<Timing> timing = std::nullopt;
  // Of a device copy that moves as many bytes as the inputs and outputs hold. Only on a GPU.
  std::optional<Timing> copy_timing = std::nullopt;
  // Relative to the reference. UNIMPLEMENTED for a case that was skipped.
  absl::StatusOr<double> error = 0.0;

  bool skipped() const { return !timing && absl::IsUnimplemented(error.status()); }
  bool failed() const { return !error.ok() && !skipped(); }
};

// Times and checks each case on each path, and reports them in order.
void Measure(Device& device, const std::vector<Case>& cases, const Settings& settings,
             absl::FunctionRef<void(const Measurement&)> report);

}  // namespace deformd::bench

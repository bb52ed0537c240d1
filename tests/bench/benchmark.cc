#include "tests/bench/benchmark.h"

#include <algorithm>
#include <span>

#include "kernels/core/error.h"
#include "kernels/core/portable.h"
#include "kernels/runtime/host_limits.h"
#include "kernels/runtime/parallel.h"
#include "tests/reference/reference.h"
#include "tests/support/device_batch.h"

namespace deformd::bench {
namespace {

constexpr int64_t kCheckedOutputs = 4096;

struct Trial {
  const absl::StatusOr<HostRequest>* request;
  Measurement measurement;
  ByName<HostTensor> outputs = {};
};

DType DataTypeOf(const HostRequest& request) {
  return request.inputs.at(request.inputs.contains("input") ? "input" : "grad_output").dtype();
}

absl::StatusOr<Timing> TimeCopy(Device& device, const Problem& problem, Stream& stream,
                                int repeats) {
  int64_t moved = 0;
  for (const auto* tensors : {&problem.inputs, &problem.outputs}) {
    for (const std::optional<TensorSpec>& spec : *tensors) moved += spec ? spec->bytes() : 0;
  }
  const int64_t bytes = RoundUp(moved / 2, kBufferAlignment);
  ABSL_ASSIGN_OR_RETURN(const Buffer buffer, device.Allocate(2 * bytes, stream));
  ABSL_RETURN_IF_ERROR(stream.Fill(buffer.data(), 0x5a, bytes));
  return Time(device, stream, repeats,
              [&] { return stream.Copy(buffer.data() + bytes, buffer.data(), bytes); });
}

absl::Status Run(Device& device, const Settings& settings, Trial& trial) {
  ABSL_RETURN_IF_ERROR(trial.request->status());
  const HostRequest& request = **trial.request;
  Measurement& measurement = trial.measurement;
  measurement.of.options.dtype = DataTypeOf(request);
  const PlanOptions plan{measurement.asked_path == kAnyPath ? "" : measurement.asked_path,
                         settings.slice_bytes};
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<DeviceBatch> batch,
                        DeviceBatch::Create(device, {&request, 1}, {.plan = plan}));
  measurement.path = batch->plan().path;
  ABSL_ASSIGN_OR_RETURN(measurement.timing, Time(device, batch->stream(), settings.repeats,
                                                 [&] { return batch->Enqueue(); }));
  if (device.info().kind == DeviceKind::kCuda) {
    ABSL_ASSIGN_OR_RETURN(measurement.copy_timing, TimeCopy(device, batch->plan().problem,
                                                            batch->stream(), settings.repeats));
  }
  ABSL_ASSIGN_OR_RETURN(trial.outputs, batch->Download(0));
  return absl::OkStatus();
}

// Making inputs and checking outputs take far longer than the kernels, so all threads do them for
// a group of cases. Nothing else runs while a kernel is timed.
void MeasureGroup(Device& device, std::span<const Case> cases, const Settings& settings,
                  int threads, absl::FunctionRef<void(const Measurement&)> report) {
  std::vector<absl::StatusOr<HostRequest>> requests(cases.size());
  ParallelFor(threads, std::ssize(cases), [&](int64_t index, int /*thread*/) {
    requests[index] = MakeRequest(cases[index].workload, cases[index].options);
  });

  std::vector<Trial> trials;
  for (size_t index = 0; index < cases.size(); ++index) {
    for (const std::string& path : settings.paths) {
      Trial& trial = trials.emplace_back(&requests[index], Measurement{cases[index], path});
      if (absl::Status ran = Run(device, settings, trial); !ran.ok()) trial.measurement.error = ran;
    }
  }

  ParallelFor(threads, std::ssize(trials), [&](int64_t index, int /*thread*/) {
    Trial& trial = trials[index];
    if (!trial.measurement.error.ok()) return;
    trial.measurement.error = reference::Check(**trial.request, trial.outputs, kCheckedOutputs);
  });
  for (const Trial& trial : trials) report(trial.measurement);
}

}  // namespace

void Measure(Device& device, const std::vector<Case>& cases, const Settings& settings,
             absl::FunctionRef<void(const Measurement&)> report) {
  const int threads = ReadHostLimits().threads;
  for (std::span<const Case> left = cases; !left.empty();) {
    const size_t count = std::min(left.size(), size_t{2} * threads);
    MeasureGroup(device, left.first(count), settings, threads, report);
    left = left.subspan(count);
  }
}

}  // namespace deformd::bench

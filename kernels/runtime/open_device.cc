#include <absl/log/log.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "kernels/core/error.h"
#include "kernels/runtime/backends.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/host_limits.h"

namespace deformd {
namespace {

absl::StatusOr<std::unique_ptr<Device>> OpenAnyDevice(const DeviceOptions& options) {
  absl::StatusOr<std::unique_ptr<Device>> gpu = OpenCudaDevice(0, options);
  if (gpu.ok()) {
    LOG(INFO) << "device auto: took cuda:0, the first GPU (" << (*gpu)->info().model << ")";
    return gpu;
  }
  LOG(INFO) << "device auto: took the CPU, because " << gpu.status().message();
  return OpenCpuDevice(options);
}

}  // namespace

#ifndef DEFORMD_CUDA
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int /*ordinal*/,
                                                       const DeviceOptions& /*options*/) {
  return absl::FailedPreconditionError("no GPU is usable: this build leaves CUDA out");
}
#endif

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view name, DeviceOptions options) {
  const HostLimits limits = ReadHostLimits();
  if (options.host_bytes == 0) options.host_bytes = limits.memory_bytes / 2;
  if (options.threads == 0) options.threads = limits.threads;

  if (name == "auto") return OpenAnyDevice(options);
  if (name == "cpu") return OpenCpuDevice(options);
  if (name == "cuda") return OpenCudaDevice(0, options);
  if (int ordinal = 0; name.starts_with("cuda:") &&
                       absl::SimpleAtoi(absl::StripPrefix(name, "cuda:"), &ordinal) &&
                       ordinal >= 0) {
    return OpenCudaDevice(ordinal, options);
  }
  return InvalidArgument("the device is ", Quote(name), ", expected auto, cpu, cuda or cuda:N");
}

}  // namespace deformd

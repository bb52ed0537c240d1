#pragma once

#include <memory>

#include "kernels/runtime/device.h"

namespace deformd {

// For OpenDevice, which has replaced the zeros of `host_bytes` and `threads`.
std::unique_ptr<Device> OpenCpuDevice(const DeviceOptions& options);
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const DeviceOptions& options);

}  // namespace deformd

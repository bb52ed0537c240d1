#pragma once

#include <memory>

#include "kernels/runtime/device.h"

namespace deformd::server {

// The laziest device that the runtime's contract allows: a stream does nothing until it is waited
// for, allocations included. Work that touches memory before its allocation or after its release
// fails the test, as does a buffer that outlives the device. Fresh memory holds rubbish.
std::unique_ptr<Device> OpenFakeGpu(const DeviceOptions& options);

}  // namespace deformd::server

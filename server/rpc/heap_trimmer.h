#pragma once

#include <cstdint>
#include <thread>

#include "kernels/runtime/device.h"

namespace deformd::server {

// Until it is destroyed, the thread returns freed heap to the system whenever the process has grown
// by more than `allowance` bytes beyond the device's host pool. Each of glibc's arenas keeps the
// most that it ever held, and their sum is more than gRPC ever holds at once.
std::jthread TrimHeapBeyond(int64_t allowance, const Device& device);

}  // namespace deformd::server

#pragma once

#include <cstdint>

#include "kernels/runtime/stream.h"

namespace deformd::bench {

// Queues a kernel that keeps a CUDA stream busy for this many clock cycles.
absl::Status Spin(Stream& stream, int64_t cycles);

}  // namespace deformd::bench

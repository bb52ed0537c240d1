#pragma once

#include <cstdint>
#include <string_view>

#include <absl/status/status.h>

#include "kernels/core/tensor_spec.h"

namespace deformd::sampling {

// Checks that (N,C,H,W) has something to sample, and that 32 bits can index its channels and the
// pixels of `stacked` planes. `what` says where the shape came from.
absl::Status CheckFeatureMap(std::string_view what, const Shape& shape, int64_t stacked = 1);

}  // namespace deformd::sampling

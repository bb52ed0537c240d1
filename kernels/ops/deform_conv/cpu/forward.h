#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "kernels/ops/operator.h"

namespace deformd::conv::cpu {

// Copies each image to channels-last planes. Each thread then samples the columns of a tile of
// pixels and multiplies them while they are in its cache. Half precision is computed in float32.
absl::StatusOr<std::unique_ptr<Kernel>> MakeForwardKernel(const Problem& problem,
                                                          const Target& target);

}  // namespace deformd::conv::cpu

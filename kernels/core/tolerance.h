#pragma once

#include <span>

#include <absl/status/statusor.h>

#include "kernels/core/host_tensor.h"

namespace deformd {

// The t of CompareValues for results of this type; 0 for integers.
double ToleranceOf(DType dtype);

// The same for an output of `request`, which may have opted for less precision.
double ToleranceOf(DType dtype, const HostRequest& request);

// Gives ‖got − want‖ / ‖want‖ if that is at most t and max|got − want| is at most 10 t max|want|,
// and else DATA_LOSS. Where `want` is not finite, `got` must not be either.
absl::StatusOr<double> CompareValues(std::span<const double> got, std::span<const double> want,
                                     double tolerance);

}  // namespace deformd

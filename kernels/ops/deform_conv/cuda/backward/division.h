#pragma once

#include <cstdint>
#include <vector>

#include "kernels/ops/deform_conv/cuda/backward/params.h"
#include "kernels/ops/deform_conv/cuda/slices.h"

namespace deformd::conv::gpu {

// How one request's backward pass is cut up. All of it sets the order of sums, so none of it
// depends on which gradients are wanted.
struct Division {
  std::vector<PiecePlan> slices;  // The first is the largest.
  int32_t splits = 1;
  int32_t window = 1;
};

Division Divide(const BackwardParams& params, const Extent& extent, int64_t slice_bytes);

// The bytes of one row of each matrix.
struct RowBytes {
  explicit RowBytes(const BackwardParams& params);

  int64_t arranged;
  int64_t gradients;
  int64_t columns;
  bool scaled;  // Whether grad_output has a second, scaled copy.
};

}  // namespace deformd::conv::gpu

#pragma once

#include <functional>
#include <memory>

#include "kernels/ops/deform_conv/cuda/params.h"
#include "kernels/ops/operator.h"

namespace deformd::conv::gpu {

// Queues the middle of a slice: from staged inputs to outputs, or to partial sums.
using Multiply = std::function<absl::Status(const SliceParams&, cudaStream_t)>;

// What sets one CUDA path apart from the others. They share packing, slicing, staging and the
// finishing of partial sums.
struct Recipe {
  Layer layer;
  Blocking blocking;
  Operand operand;
  WeightLayout layout;
  std::string variant;  // Whatever else the result's bits depend on.
  std::function<absl::StatusOr<Multiply>()> make_multiply;
};

// The bytes that one output's weights, or one position's samples, take in one product.
int64_t DepthBytes(const Blocking& blocking, Operand operand);

std::unique_ptr<Kernel> MakeKernel(Recipe recipe, const Target& target);

}  // namespace deformd::conv::gpu

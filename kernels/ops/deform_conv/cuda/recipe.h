#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "kernels/ops/deform_conv/cuda/operand.h"
#include "kernels/ops/operator.h"

namespace deformd::conv::gpu {

// Queues the middle of a slice: from staged inputs to outputs, or to partial sums.
using Multiply = std::function<absl::Status(const SliceParams&, cudaStream_t)>;

// What sets one CUDA path apart from the others. They share packing, slicing, staging and the
// finishing of partial sums.
struct Recipe {
  LayerParams params;
  Role role;
  WeightLayout layout;
  std::string variant;  // Whatever else the result's bits depend on.
  std::function<absl::StatusOr<Multiply>()> make_multiply;
};

// A path, whichever operator takes it.
struct Method {
  std::string_view name;
  Fit (*fit)(const Layer&, const Target&);
  Recipe (*recipe)(const ConvShape&, Role, const Target&);
};

// Sampling fused with Hopper's wgmma, or with the mma.sync of any GPU.
extern const Method kWgmma;
extern const Method kMma;

// Sampling into columns, then cuBLASLt. It takes any shape and type.
extern const Method kColumns;

// The same with float32 arithmetic, for GPUs whose tensor cores lack bfloat16.
extern const Method kPlainColumns;

}  // namespace deformd::conv::gpu

#pragma once

// The types and sizes of the matrices that a path multiplies.

#include <cstdint>

#include "kernels/ops/deform_conv/cuda/params.h"

namespace deformd::conv::gpu {

// Tensor cores truncate as they add, which costs float32 its accuracy in longer sums than this.
inline constexpr int32_t kMaxSplitOperandTerms = 2304;

inline Operand TensorCoreOperand(const Layer& layer) {
  return layer.dtype == DType::kFloat32 && !layer.allow_tf32 ? Operand::kSplit : Operand::kNative;
}

inline Operand PlainOperand(const Layer& layer) {
  return layer.dtype == DType::kBFloat16 ? Operand::kWidened : Operand::kNative;
}

inline DType OperandType(const LayerParams& params) {
  if (params.operand == Operand::kNative) return params.layer.dtype;
  return params.operand == Operand::kSplit ? DType::kBFloat16 : DType::kFloat32;
}

inline DType SumType(DType dtype) { return IsHalfPrecision(dtype) ? DType::kFloat32 : dtype; }

// The bytes that one output's weights, or one position's samples, take in one product.
inline int64_t DepthBytes(const LayerParams& params) {
  return int64_t{params.blocking.split_steps.value()} * kStepBytes *
         (params.operand == Operand::kWidened ? 2 : 1);
}

}  // namespace deformd::conv::gpu

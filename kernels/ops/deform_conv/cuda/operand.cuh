#pragma once

#include <cstdint>

#include "kernels/ops/cuda/packed_math.cuh"
#include "kernels/ops/cuda/vectors.cuh"
#include "kernels/ops/deform_conv/cuda/params.h"

namespace deformd::conv::gpu {

// A vector as tensor cores take it: for float32, four high parts and then four low ones.
template <typename T>
__device__ __forceinline__ uint4 OperandWords(const Vector<T>& vector) {
  if constexpr (std::is_same_v<T, float>) {
    const SplitPair first = SplitFloats(vector[0], vector[1]);
    const SplitPair second = SplitFloats(vector[2], vector[3]);
    return {first.high, second.high, first.low, second.low};
  } else {
    return BitCast<uint4>(vector);
  }
}

// Where a split operand's parts go, in elements from its index.
struct PartPlaces {
  int64_t high;
  int64_t low;
  int64_t high_again = -1;  // If it is written twice.
};

// Writes a vector to a matrix, in the form that the matrix units multiply.
template <typename T>
__device__ __forceinline__ void StoreOperand(Operand operand, void* matrix, int64_t index,
                                             const Vector<T>& values, const PartPlaces& parts) {
  if constexpr (std::is_same_v<T, float>) {
    if (operand == Operand::kSplit) {
      const uint4 words = OperandWords(values);
      const auto at = [&](int64_t part) -> uint2& {
        return *reinterpret_cast<uint2*>(static_cast<uint16_t*>(matrix) + index + part);
      };
      at(parts.high) = {words.x, words.y};
      at(parts.low) = {words.z, words.w};
      if (parts.high_again >= 0) at(parts.high_again) = {words.x, words.y};
      return;
    }
  }
  if (std::is_same_v<T, __nv_bfloat16> && operand == Operand::kWidened) {
    StoreVectors(static_cast<Wide<T>*>(matrix) + index, values.elements);
  } else {
    StoreVector(static_cast<T*>(matrix) + index, values);
  }
}

// Writes vector `index` of a row that has `vectors` of them. With split operands, a row holds all
// low parts and then all high ones.
template <typename T>
__device__ __forceinline__ void StoreColumn(Operand operand, std::byte* columns, int64_t row,
                                            int32_t vectors, int32_t index,
                                            const Vector<T>& values) {
  constexpr int kSize = Vector<T>::kSize;
  const int parts = std::is_same_v<T, float> && operand == Operand::kSplit ? 2 : 1;
  StoreOperand(operand, columns, (parts * row * vectors + index) * kSize, values,
               {.high = vectors * kSize, .low = 0});
}

}  // namespace deformd::conv::gpu

#pragma once

// What a lane holds of the matrices that tensor cores multiply.

#include <cstdint>

#include "kernels/ops/deform_conv/cuda/epilogue.cuh"
#include "kernels/ops/deform_conv/cuda/operand.cuh"
#include "kernels/ops/deform_conv/cuda/samples.cuh"

namespace deformd::conv::gpu {

// A step's samples as four 16x16 matrix operands. For float32, the even ones hold the high parts
// of 16 channels and the odd ones their low parts, and the weights are arranged likewise.
template <typename T>
struct Operands {
  static constexpr bool kSplit = std::is_same_v<T, float>;

  __device__ __forceinline__ explicit Operands(const Samples<T>& samples) {
#pragma unroll
    for (int row = 0; row < Patch::kRows; ++row) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int even = 2 * half;
        const uint4 words = OperandWords(samples.At(row, half));
        at[even][row] = words.x;
        at[even][row + 2] = words.y;
        at[even + 1][row] = words.z;
        at[even + 1][row + 2] = words.w;
      }
    }
  }

  // Calls multiply(operand, index of the weights' operand) for each product of one half.
  template <typename Multiply>
  __device__ __forceinline__ void ForEachProduct(int half, const Multiply& multiply) const {
    const int even = 2 * half;
    multiply(at[even], even);
    if constexpr (kSplit) {
      multiply(at[even], even + 1);
      multiply(at[even + 1], even);
    } else {
      multiply(at[even + 1], even + 1);
    }
  }

  uint32_t at[4][4];
};

// A lane's share of a patch's sums, four for each eight outputs.
template <int kOutputs>
struct Accumulators {
  __device__ __forceinline__ void MoveInto(Accumulators& total) {
#pragma unroll
    for (int i = 0; i < kOutputs / 2; ++i) {
      total.at[i] += at[i];
      at[i] = 0;
    }
  }

  template <typename T>
  __device__ __forceinline__ RunSums<T> Run(int index) const {
    RunSums<T> sums;
#pragma unroll
    for (int i = 0; i < 2 * kRunOutputs; ++i) {
      sums.at[i / 2 % 2][i / 4 * 2 + i % 2] = at[index * 2 * kRunOutputs + i];
    }
    return sums;
  }

  template <typename T>
  __device__ __forceinline__ void SetRun(int index, const RunSums<T>& sums) {
#pragma unroll
    for (int i = 0; i < 2 * kRunOutputs; ++i) {
      at[index * 2 * kRunOutputs + i] = sums.at[i / 2 % 2][i / 4 * 2 + i % 2];
    }
  }

  float at[kOutputs / 2] = {};
};

}  // namespace deformd::conv::gpu

#pragma once

#include <cstdint>

#include "kernels/ops/cuda/numeric.cuh"
#include "kernels/ops/deform_conv/cuda/params.h"

namespace deformd::conv::gpu {

// The output and the vector count from the block's first. Any but the block may lie past the end.
struct WeightIndex {
  int32_t block;
  int32_t output;
  int32_t tap;
  int32_t vector;
};

// Element `index` of a weight or a bias, in the data's type.
template <typename T>
__device__ __forceinline__ T LoadWeight(const Layer& layer, const void* weights, int64_t index) {
  if constexpr (sizeof(T) == 2) {
    if (layer.master_weights) return Narrow<T>(static_cast<const float*>(weights)[index]);
  }
  return static_cast<const T*>(weights)[index];
}

// A vector of a block's weight matrix, with zeros in the padding and between merged groups.
template <typename T>
__device__ __forceinline__ Vector<T> PaddedWeights(const LayerParams& params, const void* weight,
                                                   const WeightIndex& at) {
  const Layer& layer = params.layer;
  const Blocking& blocking = params.blocking;
  Vector<T> weights = {};
  if (at.vector >= blocking.block_vectors || at.tap >= layer.taps() ||
      at.output >= blocking.block_outputs) {
    return weights;
  }
  const Blocking::Source source = blocking.SourceOf(at.block * blocking.block_vectors + at.vector);
  const int32_t output = at.block * blocking.block_outputs + at.output;
  const int32_t channels = layer.group_channels();
  const int32_t first = source.channel - output / layer.group_out_channels() * channels;
  const int64_t filter = int64_t{output} * channels * layer.taps() + at.tap;
#pragma unroll
  for (int i = 0; i < Vector<T>::kSize; ++i) {
    const int32_t index = min(max(first + i, 0), channels - 1) * layer.taps();
    const T value = LoadWeight<T>(layer, weight, filter + index);
    if (i < source.count && first + i >= 0 && first + i < channels) weights[i] = value;
  }
  return weights;
}

}  // namespace deformd::conv::gpu

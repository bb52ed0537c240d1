// Between the layer's weights and its blocks' matrices, in both directions.

#include <algorithm>
#include <bit>

#include "kernels/ops/deform_conv/cuda/backward/rows.cuh"
#include "kernels/ops/deform_conv/cuda/operand.cuh"
#include "kernels/ops/deform_conv/cuda/padded_weight.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kThreads = 256;

struct PadParams {
  BackwardParams layer;
  const void* weight;
  void* packed;
  int32_t* order;
  Divisor32 row_blocks;  // Thread blocks for one output.
};

// Split weights are low, high and high. The small corrections then come first in each sum, where
// the tensor cores' truncation costs them least.
template <typename T>
__global__ void __launch_bounds__(kThreads) Pad(const __grid_constant__ PadParams to) {
  const BackwardParams& params = to.layer;
  const int32_t outputs = params.blocking.padded_outputs;
  const int32_t block = BlockIndex() / to.row_blocks / outputs;
  const int32_t output = BlockIndex() / to.row_blocks % outputs;
  const int32_t vector = BlockIndex() % to.row_blocks * kThreads + ThreadIndex();
  const Vector<T> weights = PaddedWeights<T>(
      params, to.weight,
      {block, output, vector / params.block_vectors, vector % params.block_vectors});
  if (vector < params.row_vectors) {
    const int64_t row = int64_t{block} * params.depth() + output;
    const int64_t apart = int64_t{outputs} * params.row_width();
    StoreOperand(params.operand, to.packed, row * params.row_width() + vector * Vector<T>::kSize,
                 weights, {.high = apart, .low = 0, .high_again = 2 * apart});
  }
  if constexpr (std::is_same_v<T, __half>) {
    const int order = Float16Order(MaxOfLanes(LargestFinite(weights)));
    // Most warps can see that they have nothing to add, which keeps them from queueing here.
    if (LaneIndex() == 0 && order > __ldcg(to.order)) atomicMax(to.order, order);
  }
}

struct SumParams {
  BackwardParams slice;
  int32_t bias_blocks;
  int32_t parts;  // The matrices in a block's weight sums.
  Divisor32 parts_abreast;
  Divisor32 filter_blocks;   // Thread blocks for one output's weights.
  Divisor32 threads_across;  // Of those, over the weights. The rest divide the parts.
  Divisor32 taps;
  Divisor32 cell_channels;
  Divisor32 block_outputs;
  Divisor32 group_outputs;
  int32_t group_channels;
};

constexpr int kThreadWeights = 4;

// Sums each of `totals` over the threads that are a multiple of `apart` apart, into the first.
template <typename Sum, int kCount>
__device__ __forceinline__ void SumOverThreads(Sum (&totals)[kCount], int apart) {
  __shared__ Sum given[kCount][kThreads / 2];
  for (int half = kThreads / 2; half >= apart; half /= 2) {
    if (ThreadIndex() >= half && ThreadIndex() < 2 * half) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) given[i][ThreadIndex() - half] = totals[i];
    }
    __syncthreads();
    if (ThreadIndex() < half) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) totals[i] += given[i][ThreadIndex()];
    }
    __syncthreads();
  }
}

template <typename T>
__device__ __forceinline__ void StoreGradient(const Layer& layer, void* gradients, int64_t index,
                                              Wide<T> value) {
  if (sizeof(T) == 2 && layer.master_weights) {
    static_cast<Wide<T>*>(gradients)[index] = value;
  } else {
    static_cast<T*>(gradients)[index] = Narrow<T>(value);
  }
}

template <typename T>
__device__ __forceinline__ void SumWeights(const SumParams& sum, int32_t output, int32_t run) {
  const BackwardParams& params = sum.slice;
  const Blocking& blocking = params.blocking;
  const int across = sum.threads_across.value();
  const int32_t first = run * across * kThreadWeights + ThreadIndex() % sum.threads_across;
  const int32_t filter_size = sum.group_channels * sum.taps.value();
  const int32_t block = output / sum.block_outputs;
  const int64_t matrix = int64_t{blocking.padded_outputs} * params.sum_columns();
  const Wide<T>* const row = static_cast<const Wide<T>*>(params.weight_sums) +
                             matrix * block * (sum.parts / sum.parts_abreast) +
                             int64_t{output % sum.block_outputs} * params.sum_columns();
  uint32_t columns[kThreadWeights];
#pragma unroll
  for (int i = 0; i < kThreadWeights; ++i) {
    const int32_t in_filter = min(first + i * across, filter_size - 1);
    const int32_t channel = output / sum.group_outputs * sum.group_channels + in_filter / sum.taps;
    const int32_t vector = channel / sum.cell_channels * blocking.cell_vectors.value() +
                           (in_filter % sum.taps - block) * blocking.block_vectors;
    columns[i] = vector * Vector<T>::kSize + channel % sum.cell_channels;
  }
  Wide<T> totals[kThreadWeights] = {};
#pragma unroll 4
  for (int32_t part = ThreadIndex() / sum.threads_across; part < sum.parts;
       part += kThreads / sum.threads_across) {
    const int64_t start =
        part / sum.parts_abreast * matrix + int64_t{part % sum.parts_abreast} * params.row_width();
#pragma unroll
    for (int i = 0; i < kThreadWeights; ++i) totals[i] += row[start + columns[i]];
  }
  SumOverThreads(totals, across);
  if (ThreadIndex() >= across) return;
  const int64_t filter = int64_t{output} * filter_size;
#pragma unroll
  for (int i = 0; i < kThreadWeights; ++i) {
    const int32_t in_filter = first + i * across;
    if (in_filter >= filter_size) break;
    StoreGradient<T>(params.layer, params.grad_weight, filter + in_filter, totals[i]);
  }
}

template <typename T>
__device__ __forceinline__ void SumBias(const BackwardParams& params, int32_t output) {
  const auto* const tiles = static_cast<const Wide<T>*>(params.bias_sums) + output;
  Wide<T> total[1] = {};
#pragma unroll 8
  for (int64_t tile = ThreadIndex(); tile < params.bias_tiles; tile += kThreads) {
    total[0] += tiles[tile * params.layer.out_channels];
  }
  SumOverThreads(total, 1);
  if (ThreadIndex() == 0) StoreGradient<T>(params.layer, params.grad_bias, output, total[0]);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) Sum(const __grid_constant__ SumParams sum) {
  AwaitPreviousKernel();
  const int32_t block = BlockIndex() - sum.bias_blocks;
  if (block < 0) return SumBias<T>(sum.slice, BlockIndex());
  SumWeights<T>(sum, block / sum.filter_blocks, block % sum.filter_blocks);
}

}  // namespace

cudaError_t LaunchPadWeights(const BackwardParams& params, const void* weight, void* packed,
                             int32_t* order, cudaStream_t stream) {
  // Repeating this byte gives an integer below every order.
  constexpr int kLowest = 0x80;
  const cudaError_t error = cudaMemsetAsync(order, kLowest, sizeof(*order), stream);
  if (error != cudaSuccess) return error;
  const Blocking& blocking = params.blocking;
  const int32_t row_blocks = CeilDiv(params.row_vectors, kThreads);
  const Grid grid{int64_t{blocking.blocks} * blocking.padded_outputs * row_blocks, kThreads};
  return VisitDeviceFloating(params.layer.dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(Pad<T>, grid, {params, weight, packed, order, Divisor32(row_blocks)},
                        stream);
  });
}

cudaError_t LaunchWeightGradients(const BackwardParams& params, cudaStream_t stream) {
  const Layer& layer = params.layer;
  const int32_t abreast = params.sum_columns() / params.row_width();
  const int32_t parts =
      params.splits * (params.sum_rows() / params.blocking.padded_outputs) * abreast;
  constexpr int kThreadParts = 4;
  constexpr int kMostDown = 16;
  const int down = std::min<int>(std::bit_ceil<uint32_t>(CeilDiv(parts, kThreadParts)), kMostDown);
  const int across = kThreads / down;
  const int32_t filter_blocks =
      CeilDiv(layer.group_channels() * layer.taps(), across * kThreadWeights);
  const SumParams sum{.slice = params,
                      .bias_blocks = params.grad_bias == nullptr ? 0 : layer.out_channels,
                      .parts = parts,
                      .parts_abreast = Divisor32(abreast),
                      .filter_blocks = Divisor32(filter_blocks),
                      .threads_across = Divisor32(across),
                      .taps = Divisor32(layer.taps()),
                      .cell_channels = Divisor32(params.blocking.cell_channels),
                      .block_outputs = Divisor32(params.blocking.block_outputs),
                      .group_outputs = Divisor32(layer.group_out_channels()),
                      .group_channels = layer.group_channels()};
  const int64_t weight_blocks =
      params.grad_weight == nullptr ? 0 : int64_t{layer.out_channels} * filter_blocks;
  const Grid grid{.blocks = sum.bias_blocks + weight_blocks, .threads = kThreads, .overlap = true};
  return VisitDeviceFloating(layer.dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(Sum<T>, grid, sum, stream);
  });
}

}  // namespace deformd::conv::gpu

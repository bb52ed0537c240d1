#include "kernels/ops/deform_conv/cuda/epilogue.cuh"
#include "kernels/ops/deform_conv/cuda/sampler.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kWarps = 4;

// Enough steps to cover a 3x3 kernel's taps, whose gathers share cache lines.
constexpr int kJobSteps = 9;

// Writes vector `index` of a row that has `vectors` of them.
template <typename T>
__device__ __forceinline__ void StoreColumn(const SliceParams& params, int64_t row, int32_t vectors,
                                            int32_t index, const Vector<T>& values) {
  if constexpr (std::is_same_v<T, float>) {
    if (params.operand == Operand::kSplit) {
      const SplitPair first = SplitFloats(values[0], values[1]);
      const SplitPair second = SplitFloats(values[2], values[3]);
      uint2* const low = reinterpret_cast<uint2*>(params.columns) + 2 * row * vectors + index;
      low[0] = {first.low, second.low};
      low[vectors] = {first.high, second.high};
      return;
    }
  }
  const int64_t element = (row * vectors + index) * Vector<T>::kSize;
  if (std::is_same_v<T, __nv_bfloat16> && params.operand == Operand::kWidened) {
    StoreVectors(reinterpret_cast<Wide<T>*>(params.columns) + element, values.elements);
  } else {
    StoreVector(reinterpret_cast<T*>(params.columns) + element, values);
  }
}

template <typename T, bool kOnePoint>
__global__ void __launch_bounds__(kWarps* kWarpLanes, 4)
    Columns(const __grid_constant__ SliceParams params) {
  const Blocking& blocking = params.blocking;
  const uint32_t block_jobs = CeilDiv(blocking.padded_steps(), kJobSteps);
  const uint32_t jobs = blocking.blocks * block_jobs;
  const int32_t block = blockIdx.x % jobs / block_jobs;
  const int32_t first_step = blockIdx.x % jobs % block_jobs * kJobSteps;
  const int32_t end_step = min(first_step + kJobSteps, blocking.padded_steps());
  const Patch patch(params, blockIdx.x / jobs * kWarps + WarpIndex());

  __shared__ typename SamplingTable<T, kOnePoint>::Storage tables[kWarps];
  Sampler<T, kOnePoint, 2> sampler(params, patch, tables[WarpIndex()], block, first_step);
  const int32_t row_vectors = blocking.split_steps.value() * kStepVectors;
  for (int32_t step = first_step; step < end_step; ++step) {
    const Samples<T> samples = sampler.Next(step + 1 == end_step);
    const int64_t product = block * blocking.splits + step / blocking.split_steps;
#pragma unroll
    for (int row = 0; row < Patch::kRows; ++row) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int slot = half * Patch::kQuadLanes + Patch::quad_lane();
        if (!patch.valid(row)) continue;
        StoreColumn(params, product * params.rows + patch.scratch_row(row), row_vectors,
                    step % blocking.split_steps * kStepVectors + slot, samples.At(row, half));
      }
    }
  }
}

}  // namespace

cudaError_t LaunchColumns(const SliceParams& params, cudaStream_t stream) {
  const Blocking& blocking = params.blocking;
  const int64_t jobs = int64_t{blocking.blocks} * CeilDiv(blocking.padded_steps(), kJobSteps);
  const Grid grid{.blocks = CeilDiv(params.pieces.units(), kWarps) * jobs,
                  .threads = kWarps * kWarpLanes,
                  .overlap = params.follows_stage};
  return VisitDeviceFloating(params.layer.dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(blocking.one_point() ? Columns<T, true> : Columns<T, false>, grid, params,
                        stream);
  });
}

}  // namespace deformd::conv::gpu

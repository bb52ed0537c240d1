#include "kernels/ops/deform_conv/cuda/operand.cuh"
#include "kernels/ops/deform_conv/cuda/rigid_sampler.cuh"
#include "kernels/ops/deform_conv/cuda/sampler.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kWarps = 4;

// Enough steps to cover a 3x3 kernel's taps, whose gathers share cache lines.
constexpr int kJobSteps = 9;

template <typename T, typename Source>
__global__ void __launch_bounds__(kWarps* kWarpLanes, 4)
    Columns(const __grid_constant__ SliceParams params) {
  const Blocking& blocking = params.blocking;
  const uint32_t block_jobs = CeilDiv(blocking.padded_steps(), kJobSteps);
  const uint32_t jobs = blocking.blocks * block_jobs;
  const int32_t block = blockIdx.x % jobs / block_jobs;
  const int32_t first_step = blockIdx.x % jobs % block_jobs * kJobSteps;
  const int32_t end_step = min(first_step + kJobSteps, blocking.padded_steps());
  const Patch patch(params, blockIdx.x / jobs * kWarps + WarpIndex());

  __shared__ typename Source::Storage tables[kWarps];
  Source sampler(params, patch, tables[WarpIndex()], block, first_step);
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
        StoreColumn(params.operand, params.columns, product * params.rows + patch.scratch_row(row),
                    row_vectors, step % blocking.split_steps * kStepVectors + slot,
                    samples.At(row, half));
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
    auto* kernel =
        blocking.one_point() ? Columns<T, Sampler<T, true, 2>> : Columns<T, Sampler<T, false, 2>>;
    if (params.role == Role::kPredictor) kernel = Columns<T, RigidSampler<T, false>>;
    return LaunchKernel(kernel, grid, params, stream);
  });
}

}  // namespace deformd::conv::gpu

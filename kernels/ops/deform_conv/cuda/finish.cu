#include "kernels/ops/deform_conv/cuda/epilogue.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kWarps = 2;

// A warp finishes kQuadOutputs channels of one patch.
__host__ __device__ int32_t JobsPerBlock(const Blocking& blocking) {
  return CeilDiv(blocking.block_outputs, kQuadOutputs);
}

template <typename T, Role kRole>
__global__ void __launch_bounds__(kWarps* kWarpLanes, 8)
    Finish(const __grid_constant__ SliceParams params) {
  const Blocking& blocking = params.blocking;
  const uint32_t jobs = blocking.blocks * JobsPerBlock(blocking);
  const uint32_t job = blockIdx.x % jobs;
  const int32_t block = job / JobsPerBlock(blocking);
  const int32_t first =
      job % JobsPerBlock(blocking) * kQuadOutputs + Patch::quad_lane() * kRunOutputs;
  const Patch patch(params, blockIdx.x / jobs * kWarps + WarpIndex());
  const WriterFor<T, kRole> writer(params, patch, block);
  if (first >= blocking.block_outputs || !patch.valid(0)) return;
  RunSums<T> sums = BiasOf<T>(params, block, first);
  AwaitPreviousKernel();
  // Several splits' loads are in flight at once, or their latencies would add up.
  constexpr int kAtOnce = 16 / sizeof(Wide<T>);
  for (int32_t split = 0; split < blocking.splits; split += kAtOnce) {
    RunSums<T> parts[kAtOnce] = {};
#pragma unroll
    for (int part = 0; part < kAtOnce; ++part) {
#pragma unroll
      for (int row = 0; row < Patch::kRows; ++row) {
        if (split + part >= blocking.splits || !patch.valid(row)) continue;
        LoadVectors(
            PartialsOf<T>(params, patch, block * blocking.splits + split + part, row, first),
            parts[part].at[row], Patch::kQuadLanes);
      }
    }
#pragma unroll
    for (const RunSums<T>& part : parts) sums += part;
  }
  writer.template Write<1>(first, [&](int) { return sums; });
}

}  // namespace

cudaError_t LaunchFinish(const SliceParams& params, cudaStream_t stream) {
  const int64_t jobs = int64_t{params.blocking.blocks} * JobsPerBlock(params.blocking);
  const Grid grid{.blocks = CeilDiv(params.pieces.units(), kWarps) * jobs,
                  .threads = kWarps * kWarpLanes,
                  .overlap = true};
  return VisitDeviceFloating(params.layer.dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(params.role == Role::kPredictor ? Finish<T, Role::kPredictor>
                                                        : Finish<T, Role::kDeformable>,
                        grid, params, stream);
  });
}

}  // namespace deformd::conv::gpu

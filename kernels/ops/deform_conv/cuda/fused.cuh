#pragma once

// The fused kernel: each warp samples its patch into registers, which the tensor cores take as
// their A operand. No column reaches memory, shared or global.

#include <cstdint>
#include <utility>

#include "kernels/ops/deform_conv/cuda/fragments.cuh"
#include "kernels/ops/deform_conv/cuda/job.cuh"
#include "kernels/ops/deform_conv/cuda/rigid_sampler.cuh"
#include "kernels/ops/deform_conv/cuda/sampler.cuh"

namespace deformd::conv::gpu {

__device__ __forceinline__ void PrefetchBias(const SliceParams& params, const Job& job) {
  const int32_t output = ThreadIndex() * kRunOutputs;
  if (output >= job.output_count) return;
  PrefetchToL2(BiasOfBlock<float>(params, job.block) + job.first_output + output);
}

// Partial sums start from zero, since finishing them adds the bias.
template <typename T, int kOutputs>
__device__ __forceinline__ Accumulators<kOutputs> FirstSums(const SliceParams& params,
                                                            const Job& job) {
  Accumulators<kOutputs> sums;
#pragma unroll
  for (int run = 0; run < kOutputs / kQuadOutputs; ++run) {
    if (params.partials != nullptr || run * kQuadOutputs >= job.output_count) break;
    const int32_t first = job.first_output + run * kQuadOutputs + Patch::quad_lane() * kRunOutputs;
    sums.SetRun(run, BiasOf<T>(params, job.block, first));
  }
  return sums;
}

template <typename T, Role kRole, int kOutputs>
__device__ __forceinline__ void WriteSums(const SliceParams& params, const Patch& patch,
                                          const Job& job, const Accumulators<kOutputs>& sums) {
  const int32_t first = job.first_output + Patch::quad_lane() * kRunOutputs;
  if (params.partials == nullptr) {
    WriterFor<T, kRole>(params, patch, job.block)
        .template Write<kOutputs / kQuadOutputs>(
            first, [&](int run) { return sums.template Run<T>(run); });
    return;
  }
#pragma unroll
  for (int row = 0; row < Patch::kRows; ++row) {
    float* const partials = PartialsOf<T>(params, patch, job.product, row, first);
#pragma unroll
    for (int run = 0; run < kOutputs / kQuadOutputs; ++run) {
      const int output = run * kQuadOutputs;
      if (!patch.valid(row) || output >= job.output_count) continue;
      StoreVectors(partials + output, sums.template Run<T>(run).at[row], Patch::kQuadLanes);
    }
  }
}

template <typename Source, typename Multiplier>
struct SharedStorage {
  Multiplier::Storage weights;
  Source::Storage tables[Multiplier::kWarps];
};

// A Multiplier brings in the weights and drives the tensor cores. For outputs past the job's last
// it may use stale weights, since nothing stores them.
template <typename T, typename Source, typename Multiplier, int kResident>
__global__ void __launch_bounds__(Multiplier::kWarps* kWarpLanes, kResident)
    Fused(const __grid_constant__ FusedParams fused) {
  // Tensor cores truncate as they add. For float32, that bias must not build up for long.
  constexpr int kStepsPerRounding = 16;
  constexpr int kOutputs = Multiplier::kOutputs;

  // Swizzling counts from address zero and repeats every 1024 bytes.
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto& shared = *reinterpret_cast<SharedStorage<Source, Multiplier>*>(shared_bytes);

  const SliceParams& params = fused.slice;
  const Job job(fused, kOutputs, Multiplier::kWarps);
  Multiplier multiplier(params, job, shared.weights);
  PrefetchBias(params, job);
  const Patch patch(params, job.first_patch + WarpIndex());
  Source sampler(params, patch, shared.tables[WarpIndex()], job.block, job.first_step);
  auto sums = FirstSums<T, kOutputs>(params, job);
  AllowNextKernel();
  __syncthreads();

  Accumulators<kOutputs> total;
  for (int32_t step = job.first_step; step < job.end_step; ++step) {
    multiplier.Multiply(step, Operands<T>(sampler.Next(step + 1 == job.end_step)), sums);
    if (Operands<T>::kSplit && (step - job.first_step + 1) % kStepsPerRounding == 0) {
      sums.MoveInto(total);
    }
  }
  if (Operands<T>::kSplit) total.MoveInto(sums);
  WriteSums<T, Source::kRole>(params, patch, job, sums);
}

template <typename T, typename Source, template <typename, int, int> class Multiplier, Tile kTile>
cudaError_t LaunchTile(const SliceParams& params, cudaStream_t stream) {
  using Engine = Multiplier<T, kTile.outputs, kTile.warps>;
  const FusedParams fused(params, kTile);
  return LaunchKernel(Fused<T, Source, Engine, kTile.resident>,
                      {.blocks = fused.jobs,
                       .threads = kTile.warps * kWarpLanes,
                       .shared_bytes = sizeof(SharedStorage<Source, Engine>),
                       .resident = kTile.resident,
                       .overlap = params.follows_stage},
                      fused, stream);
}

template <typename T, Role kRole, template <typename, int, int> class Multiplier, auto kTiles,
          int kIndex = 0>
cudaError_t LaunchListed(const SliceParams& params, int tile, cudaStream_t stream) {
  if constexpr (kIndex + 1 < std::ssize(kTiles)) {
    if (tile > kIndex) {
      return LaunchListed<T, kRole, Multiplier, kTiles, kIndex + 1>(params, tile, stream);
    }
  }
  constexpr Tile kTile = kTiles[kIndex];
  if constexpr (kRole == Role::kPredictor) {
    if (params.blocking.step_taps == 1) {
      return LaunchTile<T, RigidSampler<T, true>, Multiplier, kTile>(params, stream);
    }
    return LaunchTile<T, RigidSampler<T, false>, Multiplier, kTile>(params, stream);
  } else if (params.blocking.one_point()) {
    return LaunchTile<T, Sampler<T, true, kTile.rows_ahead>, Multiplier, kTile>(params, stream);
  } else {
    return LaunchTile<T, Sampler<T, false, kTile.rows_ahead>, Multiplier, kTile>(params, stream);
  }
}

template <typename T, template <typename, int, int> class Multiplier, typename Tiles>
cudaError_t LaunchHalf(const SliceParams& params, int tile, cudaStream_t stream) {
  if (params.role == Role::kPredictor) {
    return LaunchListed<T, Role::kPredictor, Multiplier, Tiles::kPredictor>(params, tile, stream);
  }
  return LaunchListed<T, Role::kDeformable, Multiplier, Tiles::kHalf>(params, tile, stream);
}

template <template <typename, int, int> class Multiplier, typename Tiles>
cudaError_t LaunchFused(const SliceParams& params, int tile, cudaStream_t stream) {
  switch (params.layer.dtype) {
    case DType::kFloat16:
      return LaunchHalf<__half, Multiplier, Tiles>(params, tile, stream);
    case DType::kBFloat16:
      return LaunchHalf<__nv_bfloat16, Multiplier, Tiles>(params, tile, stream);
    case DType::kFloat32:
      return LaunchListed<float, Role::kDeformable, Multiplier, Tiles::kFloat>(params, tile,
                                                                               stream);
    default:
      return cudaErrorNotSupported;
  }
}

}  // namespace deformd::conv::gpu

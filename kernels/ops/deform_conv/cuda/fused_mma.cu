// The fused kernel on mma.sync, which every supported GPU has.

#include <cuda_pipeline.h>

#include "kernels/ops/deform_conv/cuda/fused.cuh"

namespace deformd::conv::gpu {
namespace {

// The sums (16x8) from `first` on += a (16x16) times b (16x8).
template <typename T, int kSums>
__device__ __forceinline__ void Mma(const uint32_t (&a)[4], uint2 b, float (&sums)[kSums],
                                    int first) {
#define DEFORMD_SUMS \
  "+f"(sums[first]), "+f"(sums[first + 1]), "+f"(sums[first + 2]), "+f"(sums[first + 3])
#if __CUDA_ARCH__ >= 800
#define DEFORMD_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : DEFORMD_SUMS                                                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<T, __half>) {
    DEFORMD_MMA("f16");
  } else {
    DEFORMD_MMA("bf16");
  }
#undef DEFORMD_MMA
#else
  // Turing multiplies half as much at a time, and only float16: planning sends it nothing else.
  if (!std::is_same_v<T, __half>) __trap();
#pragma unroll
  for (int half = 0; half < 4; half += 2) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : DEFORMD_SUMS
        : "r"(a[half]), "r"(a[half + 1]), "r"(half == 0 ? b.x : b.y));
  }
#endif
#undef DEFORMD_SUMS
}

// All threads copy the next step's weights to shared memory while they multiply by this step's.
template <typename T, int kOutputCount, int kWarpCount>
class MmaMultiplier {
 public:
  static constexpr int kOutputs = kOutputCount;
  static constexpr int kWarps = kWarpCount;
  static constexpr int kStageVectors = kOutputs * kStepVectors;
  using Storage = uint4[2][kStageVectors];

  __device__ __forceinline__ MmaMultiplier(const SliceParams& params, const Job& job,
                                           Storage& stages)
      : params_(params), job_(job), stages_(stages) {
    Fill(job.first_step);
  }

  __device__ __forceinline__ void Multiply(int32_t step, const Operands<T>& operands,
                                           Accumulators<kOutputs>& sums) const {
    __pipeline_wait_prior(0);
    __syncthreads();
    if (step + 1 < job_.end_step) Fill(step + 1);
    const uint4* weights = Stage(step) + LaneIndex();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int octet = 0; octet < kOutputs / 8; ++octet) {
        const int vector = (2 * octet + half) * kWarpLanes;
        const uint4 b = weights[vector];
        operands.ForEachProduct(half, [&](const uint32_t (&a)[4], int index) {
          Mma<T>(a, index % 2 == 0 ? uint2{b.x, b.y} : uint2{b.z, b.w}, sums.at, 4 * octet);
        });
      }
    }
  }

 private:
  __device__ __forceinline__ uint4* Stage(uint32_t step) const { return stages_[step % 2]; }

  __device__ __forceinline__ void Fill(int32_t step) const {
    const auto* from = reinterpret_cast<const uint4*>(job_.Weights(params_, step));
#pragma unroll
    for (int first = 0; first < kStageVectors; first += kWarps * kWarpLanes) {
      const int vector = first + static_cast<int>(threadIdx.x);
      if (vector >= job_.output_count * kStepVectors) break;
      __pipeline_memcpy_async(Stage(step) + vector, from + vector, kVectorBytes);
    }
    __pipeline_commit();
  }

  const SliceParams& params_;
  const Job& job_;
  Storage& stages_;
};

}  // namespace

cudaError_t LaunchFusedMma(const SliceParams& params, int tile, cudaStream_t stream) {
  return LaunchFused<MmaMultiplier, MmaTiles>(params, tile, stream);
}

}  // namespace deformd::conv::gpu

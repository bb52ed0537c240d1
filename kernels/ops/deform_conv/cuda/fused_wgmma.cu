// The fused kernel on Hopper's wgmma.

#include "kernels/ops/cuda/wgmma.cuh"
#include "kernels/ops/deform_conv/cuda/fused.cuh"
#include "kernels/ops/deform_conv/cuda/weight_ring.cuh"

namespace deformd::conv::gpu {
namespace {

template <typename T, int kOutputCount, int kWarpCount>
class WgmmaMultiplier {
 public:
  static constexpr int kOutputs = kOutputCount;
  static constexpr int kWarps = kWarpCount;
  static_assert(kWarps % 4 == 0, "wgmma takes whole warpgroups");
  using Ring = WeightRing<kOutputs * kStepBytes, 3, kWarps>;
  using Storage = Ring::Storage;

  __device__ __forceinline__ WgmmaMultiplier(const SliceParams& params, const Job& job,
                                             Storage& storage)
      : ring_(params, job, storage) {}

  // This waits at once. Sampling the next step meanwhile is no faster, and across a branch ptxas
  // reuses the registers of operands that wgmma is still reading.
  __device__ __forceinline__ void Multiply(int32_t step, Operands<T> operands,
                                           Accumulators<kOutputs>& sums) {
    ring_.Refill(step);
    const uint32_t weights = ring_.Enter() / kVectorBytes;
#pragma unroll
    for (auto& operand : operands.at) PinRegisters(operand);
    PinRegisters(sums.at);
    WgmmaFence();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      operands.ForEachProduct(half, [&](const uint32_t (&a)[4], int index) {
        Wgmma<T>(a, weights + 2 * index, sums.at);
      });
    }
    WgmmaWait();
    PinRegisters(sums.at);
    ring_.Leave();
  }

 private:
  Ring ring_;
};

}  // namespace

cudaError_t LaunchFusedWgmma(const SliceParams& params, int tile, cudaStream_t stream) {
  return LaunchFused<WgmmaMultiplier, WgmmaTiles>(params, tile, stream);
}

}  // namespace deformd::conv::gpu

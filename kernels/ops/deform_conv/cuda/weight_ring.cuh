#pragma once

#include <cstdint>

#include <cuda/ptx>

#include "kernels/ops/cuda/warp.cuh"
#include "kernels/ops/deform_conv/cuda/job.cuh"

namespace deformd::conv::gpu {

// A ring of the next steps' weights, filled by bulk copies. Whichever warp is last to leave a
// stage refills it, so no warp is set aside for that and none waits for a stage to empty.
template <int kStageBytes, int kStages, int kWarps>
class WeightRing {
  static_assert(kStages <= kWarps, "a warp sets up each stage");

 public:
  struct Storage {
    std::byte stages[kStages][kStageBytes];
    uint64_t filled[kStages];
    uint32_t departures[kStages];
  };

  // The thread block synchronises between this and the first Enter.
  __device__ __forceinline__ WeightRing(const SliceParams& params, const Job& job, Storage& storage)
      : params_(params), job_(job), storage_(storage) {
    if (const auto stage = static_cast<int32_t>(threadIdx.x / kWarpLanes);
        stage < kStages && LaneIndex() == 0) {
      cuda::ptx::mbarrier_init(&storage_.filled[stage], 1);
      storage_.departures[stage] = 0;
      cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
      Fill(stage, job.first_step + stage);
    }
    __syncwarp();
  }

  // Waits for the next step's weights and gives their address in shared memory.
  __device__ __forceinline__ uint32_t Enter() const {
    while (!cuda::ptx::mbarrier_try_wait_parity(&storage_.filled[stage_], lap_)) {
    }
    return static_cast<uint32_t>(__cvta_generic_to_shared(storage_.stages[stage_]));
  }

  // Says that this warp has finished with them.
  __device__ __forceinline__ void Leave() {
    ticket_ = LaneIndex() == 0 ? atomicInc(&storage_.departures[stage_], kWarps - 1) : 0;
    if (++stage_ == kStages) {
      stage_ = 0;
      lap_ ^= 1;
    }
  }

  // Refills the stage before `step`'s if this warp was the last to leave it. This is apart from
  // Leave, so that other work hides the wait for the count.
  __device__ __forceinline__ void Refill(int32_t step) const {
    if (ticket_ == kWarps - 1) [[unlikely]]
      Fill((stage_ == 0 ? kStages : stage_) - 1, step - 1 + kStages);
    __syncwarp();
  }

 private:
  __device__ __forceinline__ void Fill(uint32_t stage, int32_t step) const {
    namespace ptx = cuda::ptx;
    if (step >= job_.end_step) return;
    uint64_t* const filled = &storage_.filled[stage];
    const uint32_t bytes = job_.output_count * kStepBytes;
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, filled,
                                   bytes);
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, storage_.stages[stage],
                       job_.Weights(params_, step), bytes, filled);
  }

  const SliceParams& params_;
  const Job& job_;
  Storage& storage_;
  uint32_t stage_ = 0;
  uint32_t lap_ = 0;
  uint32_t ticket_ = 0;
};

}  // namespace deformd::conv::gpu

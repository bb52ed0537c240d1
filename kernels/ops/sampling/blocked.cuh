#pragma once

#include "kernels/ops/cuda/item_list.h"
#include "kernels/ops/cuda/launch.cuh"
#include "kernels/ops/cuda/numeric.cuh"
#include "kernels/ops/cuda/warp.cuh"
#include "kernels/ops/cuda/word.cuh"
#include "kernels/ops/sampling/blocked_maps.h"

namespace deformd::sampling {

// VisitDeviceFloating for the types that float32 holds.
template <typename Visitor>
cudaError_t VisitDeviceNarrow(DType dtype, const Visitor& visit) {
  return VisitDeviceFloating(dtype, [&]<typename T>(std::type_identity<T> type) {
    if constexpr (std::is_same_v<T, double>) {
      return cudaErrorInvalidValue;
    } else {
      return visit(type);
    }
  });
}

// A team of lanes reads a pixel's line of a channel block, each lane one vector of it.
using Channels = Vector<float>;
inline constexpr int kLaneChannels = Channels::kSize;
inline constexpr int kTeamLanes = kBlockChannels / kLaneChannels;

// `lane_start` is the lane's place in the block's first line.
__device__ __forceinline__ Channels LoadChannels(const float* lane_start, uint32_t pixel) {
  return LoadVector(lane_start + uint64_t{pixel} * kBlockChannels);
}

}  // namespace deformd::sampling

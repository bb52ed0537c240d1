#pragma once

#include <cstdint>

namespace deformd {

inline constexpr int kWarpLanes = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;

__device__ __forceinline__ int ThreadIndex() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int BlockThreads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int32_t BlockIndex() { return static_cast<int32_t>(blockIdx.x); }

__device__ __forceinline__ int LaneIndex() { return static_cast<int>(threadIdx.x % kWarpLanes); }

// The whole warp calls this. The shuffle tells the compiler that all lanes agree, so it can use
// uniform registers.
__device__ __forceinline__ int WarpIndex() {
  return __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x / kWarpLanes), 0);
}

// Combines the values of each aligned group of `lanes` lanes, a power of two, in a fixed order.
// The whole warp calls it, and each lane gets its group's result.
template <typename T, typename Combine>
__device__ __forceinline__ T ReduceLanes(T value, int lanes, const Combine& combine) {
  for (int apart = lanes / 2; apart > 0; apart /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, apart));
  }
  return value;
}

template <typename T>
__device__ __forceinline__ T SumLanes(T value, int lanes = kWarpLanes) {
  return ReduceLanes(value, lanes, [](T left, T right) { return left + right; });
}

// One round of summing many values over lanes with few shuffles. Two lanes, `apart` from each
// other, sum their first `kCount` values: the lower lane keeps the first half of the sums and the
// upper lane the second, each at the front of its array.
template <int kCount, typename T, int kSize>
__device__ __forceinline__ void FoldLanes(T (&values)[kSize], int apart) {
  const bool upper = (LaneIndex() & apart) != 0;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const T first = values[i];
    const T second = values[i + kCount / 2];
    values[i] =
        (upper ? second : first) + __shfl_xor_sync(kWholeWarp, upper ? first : second, apart);
  }
}

template <typename T>
__device__ __forceinline__ T MaxOfLanes(T value) {
  return ReduceLanes(value, kWarpLanes, [](T left, T right) { return max(left, right); });
}

}  // namespace deformd

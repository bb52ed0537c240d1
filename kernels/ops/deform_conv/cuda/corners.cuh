#pragma once

#include <cstdint>

#include "kernels/ops/cuda/packed_math.cuh"
#include "kernels/ops/deform_conv/cuda/point.cuh"

namespace deformd::conv::gpu {

// What dead points read, so that they give zero whatever the plane holds.
static __device__ const uint4 kZeroVector = {};

// Volatile keeps the load here: after AwaitPreviousKernel, and well before its use.
__device__ __forceinline__ uint4 StartLoad(const void* address) {
  uint4 bits;
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(address));
  return bits;
}

// A vector's four corners, on their way from memory.
template <typename T>
struct Corners {
  // Starts the loads. `first` is the vector in the first pixel, and pixels lie `stride` apart.
  __device__ __forceinline__ void Fetch(const Point<T>& point, const std::byte* first,
                                        uint32_t stride) {
    constexpr uint32_t kFlag = Point<T>::kFlag;
    if (point.bottom & kFlag) first = reinterpret_cast<const std::byte*>(&kZeroVector);
    const uint32_t left[2] = {point.top & ~kFlag, point.bottom & ~kFlag};
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const uint32_t pixel = left[corner / 2] + (corner % 2) * (point.top / kFlag);
      values[corner] = StartLoad(first + uint64_t{pixel} * stride);
    }
    weights = point.weights;
  }

  __device__ __forceinline__ Vector<T> Blend() const {
    using Unit = Packed<T>;
    constexpr int kUnits = kVectorBytes / sizeof(Unit);
    struct Units {
      Unit at[kUnits];
    };
    Units sum;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const auto units = BitCast<Units>(values[corner]);
      const Unit weight = weights[corner];
#pragma unroll
      for (int i = 0; i < kUnits; ++i) {
        sum.at[i] =
            corner == 0 ? units.at[i] * weight : MultiplyAdd(units.at[i], weight, sum.at[i]);
      }
    }
    return BitCast<Vector<T>>(sum);
  }

  uint4 values[4];
  CornerWeights<T> weights;
};

}  // namespace deformd::conv::gpu

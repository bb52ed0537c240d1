#pragma once

// Arithmetic on whole registers: two half-precision values at once, or one wider value.

#include <cstdint>

#include "kernels/ops/cuda/numeric.cuh"

namespace deformd {

template <typename T>
using Packed =
    std::conditional_t<sizeof(T) != 2, T,
                       std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>>;

// Rounds as many values as one register holds.
template <typename T>
__device__ __forceinline__ Packed<T> PackFrom(const Wide<T>* values) {
  if constexpr (std::is_same_v<T, __half>) {
    return __floats2half2_rn(values[0], values[1]);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __floats2bfloat162_rn(values[0], values[1]);
  } else {
    return values[0];
  }
}

// A register filled with copies of its value at `index`.
template <typename Unit>
__device__ __forceinline__ Unit Spread(Unit unit, int index) {
  if constexpr (std::is_same_v<Unit, __half2>) {
    return index == 0 ? __low2half2(unit) : __high2half2(unit);
  } else if constexpr (std::is_same_v<Unit, __nv_bfloat162>) {
    return index == 0 ? __low2bfloat162(unit) : __high2bfloat162(unit);
  } else {
    return unit;
  }
}

__device__ __forceinline__ float MultiplyAdd(float a, float b, float c) { return fmaf(a, b, c); }
__device__ __forceinline__ double MultiplyAdd(double a, double b, double c) { return fma(a, b, c); }

__device__ __forceinline__ __half2 MultiplyAdd(__half2 a, __half2 b, __half2 c) {
  return __hfma2(a, b, c);
}

__device__ __forceinline__ __nv_bfloat162 MultiplyAdd(__nv_bfloat162 a, __nv_bfloat162 b,
                                                      __nv_bfloat162 c) {
#if __CUDA_ARCH__ >= 800
  return __hfma2(a, b, c);
#else
  return __floats2bfloat162_rn(fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y));
#endif
}

// Two floats as high + low, each a pair of bfloat16. That keeps 16 significant bits.
struct SplitPair {
  uint32_t high;
  uint32_t low;
};

__device__ __forceinline__ SplitPair SplitFloats(float first, float second) {
  // Plain rounding would turn the largest floats into infinity.
#if __CUDA_ARCH__ >= 800
  uint32_t high = 0;
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(high) : "f"(second), "f"(first));
#else
  const uint32_t high = (__float_as_uint(first) >> 16) | (__float_as_uint(second) & 0xffff0000);
#endif
  const __nv_bfloat162 low = __floats2bfloat162_rn(first - __uint_as_float(high << 16),
                                                   second - __uint_as_float(high & 0xffff0000));
  return {high, BitCast<uint32_t>(low)};
}

}  // namespace deformd

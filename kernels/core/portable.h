#pragma once

// Arithmetic that compiles for both the host and the GPU.

#ifdef __CUDACC__
#define DEFORMD_PORTABLE __host__ __device__ __forceinline__
#else
#define DEFORMD_PORTABLE inline
#endif

namespace deformd {

template <typename T, typename U>
DEFORMD_PORTABLE constexpr T CeilDiv(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T, typename U>
DEFORMD_PORTABLE constexpr T RoundUp(T value, U multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace deformd

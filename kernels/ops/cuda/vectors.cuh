#pragma once

#include "kernels/ops/cuda/numeric.cuh"

namespace deformd {

// Copies between registers and aligned vectors in memory, which are `spacing` vectors apart.
template <typename T, int kCount>
__device__ __forceinline__ void LoadVectors(const T* from, T (&to)[kCount], int spacing = 1) {
#pragma unroll
  for (int first = 0; first < kCount; first += Vector<T>::kSize) {
    const uint4 bits = *reinterpret_cast<const uint4*>(from + first * spacing);
    const auto vector = BitCast<Vector<T>>(bits);
#pragma unroll
    for (int i = 0; i < Vector<T>::kSize; ++i) to[first + i] = vector[i];
  }
}

template <typename T, typename From, int kCount>
__device__ __forceinline__ void StoreVectors(T* to, const From (&from)[kCount], int spacing = 1) {
#pragma unroll
  for (int first = 0; first < kCount; first += Vector<T>::kSize) {
    Vector<T> vector;
#pragma unroll
    for (int i = 0; i < Vector<T>::kSize; ++i) vector[i] = T(from[first + i]);
    StoreVector(to + first * spacing, vector);
  }
}

// Reads global memory if `wanted`, and else leaves `to` alone. With a plain copy under a branch,
// the compiler splits the load and moves it down to its use, where its latency shows.
template <typename T>
__device__ __forceinline__ void LoadIf(bool wanted, const T* from, T& to) {
  static_assert(alignof(T) >= kVectorBytes || alignof(T) == sizeof(T));
  struct Words {
    uint32_t at[sizeof(T) / 4];
  };
  auto [at] = BitCast<Words>(to);
#define DEFORMD_LOAD_IF(load, offset, ...)                                      \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p ld.global." load "; }" \
               : "+r"(flag), __VA_ARGS__                                        \
               : "l"(reinterpret_cast<const uint32_t*>(from) + (offset)))
  uint32_t flag = wanted;
  if constexpr (sizeof(T) == 4) {
    DEFORMD_LOAD_IF("u32 %1, [%2]", 0, "+r"(at[0]));
  } else if constexpr (sizeof(T) == 8) {
    DEFORMD_LOAD_IF("v2.u32 {%1, %2}, [%3]", 0, "+r"(at[0]), "+r"(at[1]));
  } else {
#pragma unroll
    for (size_t i = 0; i < sizeof(T) / 4; i += 4) {
      DEFORMD_LOAD_IF("v4.u32 {%1, %2, %3, %4}, [%5]", i, "+r"(at[i]), "+r"(at[i + 1]),
                      "+r"(at[i + 2]), "+r"(at[i + 3]));
    }
  }
#undef DEFORMD_LOAD_IF
  to = BitCast<T>(at);
}

}  // namespace deformd

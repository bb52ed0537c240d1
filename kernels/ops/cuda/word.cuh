#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/ops/cuda/numeric.cuh"

namespace deformd {

// Elements that one instruction moves: 4, 8 or 16 bytes.
template <typename T, int kSize>
struct Word {
  T elements[kSize];
};

// `to` is aligned global memory. The compiler may split a plain assignment into a store for each
// element, but not this intrinsic.
template <typename T, int kSize>
__device__ __forceinline__ void StoreWord(T* to, const Word<T, kSize>& word) {
  using Bits = std::conditional_t<sizeof(word) == 4, uint32_t,
                                  std::conditional_t<sizeof(word) == 8, uint2, uint4>>;
  __stwb(reinterpret_cast<Bits*>(to), BitCast<Bits>(word));
}

__device__ __forceinline__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Hides how a pointer was made, so that the compiler keeps it and indexes it with one instruction,
// rather than taking it apart and adding it up again for each access.
template <typename T>
__device__ __forceinline__ T* Opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

}  // namespace deformd

#pragma once

namespace deformd {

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

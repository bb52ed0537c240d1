#pragma once

#include <bit>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/core/dtype.h"
#include "kernels/ops/wide.h"

namespace deformd {

// Calls visit(std::type_identity<T>()) with the device type T of a floating `dtype`.
template <typename Visitor>
decltype(auto) VisitDeviceFloating(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::kFloat16:
      return visit(std::type_identity<__half>());
    case DType::kBFloat16:
      return visit(std::type_identity<__nv_bfloat16>());
    case DType::kFloat32:
      return visit(std::type_identity<float>());
    default:
      return visit(std::type_identity<double>());
  }
}

inline constexpr int kVectorBytes = 16;

// The type that moves this many bytes in one access.
template <size_t kBytes>
using WordOfSize =
    std::tuple_element_t<std::bit_width(kBytes) - 2, std::tuple<uint16_t, uint32_t, uint2, uint4>>;

// What one thread moves with one instruction: by default, as much as it can.
template <typename T, int kCount = kVectorBytes / sizeof(T)>
struct alignas(kCount * sizeof(T)) Vector {
  static constexpr int kSize = kCount;

  __device__ __forceinline__ T& operator[](int index) { return elements[index]; }
  __device__ __forceinline__ const T& operator[](int index) const { return elements[index]; }

  T elements[kSize];
};

template <typename To, typename From>
__device__ __forceinline__ To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  // CUDA's half2 types are plain bits, but do not say so.
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(to));
  return to;
}

__host__ __device__ __forceinline__ bool IsVectorAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0;
}

// `from` is aligned, and nothing writes it while the kernel runs.
template <typename T>
__device__ __forceinline__ Vector<T> LoadVector(const T* from) {
  return BitCast<Vector<T>>(__ldg(reinterpret_cast<const uint4*>(from)));
}

enum class Memory : uint8_t { kAny, kGlobal };

// `to` is aligned to the vector's size. Naming the memory helps where the compiler cannot see where
// `to` came from, and makes padding up to 5% faster.
template <Memory kMemory = Memory::kAny, typename T, int kCount>
__device__ __forceinline__ void StoreVector(T* to, const Vector<T, kCount>& vector) {
  if constexpr (kMemory == Memory::kGlobal) {
    using Word = WordOfSize<sizeof(vector)>;
    __stwb(reinterpret_cast<Word*>(to), BitCast<Word>(vector));
  } else {
    *reinterpret_cast<Vector<T, kCount>*>(to) = vector;
  }
}

}  // namespace deformd

#pragma once

#include <cstdint>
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

// One element of a geometry input, which beside half-precision data may be float32.
template <typename T>
__device__ __forceinline__ Wide<T> LoadGeometry(const void* data, int64_t index, bool is_float32) {
  if (sizeof(T) == 2 && is_float32) return __ldg(static_cast<const float*>(data) + index);
  return Widen(__ldg(static_cast<const T*>(data) + index));
}

inline constexpr int kVectorBytes = 16;

// What one thread moves with one instruction.
template <typename T>
struct alignas(kVectorBytes) Vector {
  static constexpr int kSize = kVectorBytes / sizeof(T);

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

template <typename T>
__device__ __forceinline__ void StoreVector(T* to, const Vector<T>& vector) {
  *reinterpret_cast<uint4*>(to) = BitCast<uint4>(vector);
}

}  // namespace deformd

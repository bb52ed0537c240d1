#pragma once

#include <cstdint>
#include <type_traits>

#include <hwy/base.h>

#include "kernels/core/dtype.h"

namespace deformd {

// Calls visit(std::type_identity<T>()) with the host type T of a floating `dtype`.
template <typename Visitor>
decltype(auto) VisitFloating(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::kFloat16:
      return visit(std::type_identity<hwy::float16_t>());
    case DType::kBFloat16:
      return visit(std::type_identity<hwy::bfloat16_t>());
    case DType::kFloat32:
      return visit(std::type_identity<float>());
    default:
      return visit(std::type_identity<double>());
  }
}

// The same for any `dtype`. A bool is visited as the byte that stores it.
template <typename Visitor>
decltype(auto) VisitDType(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
      return visit(std::type_identity<uint8_t>());
    case DType::kUint16:
      return visit(std::type_identity<uint16_t>());
    case DType::kUint32:
      return visit(std::type_identity<uint32_t>());
    case DType::kUint64:
      return visit(std::type_identity<uint64_t>());
    case DType::kInt8:
      return visit(std::type_identity<int8_t>());
    case DType::kInt16:
      return visit(std::type_identity<int16_t>());
    case DType::kInt32:
      return visit(std::type_identity<int32_t>());
    case DType::kInt64:
      return visit(std::type_identity<int64_t>());
    default:
      return VisitFloating(dtype, visit);
  }
}

}  // namespace deformd

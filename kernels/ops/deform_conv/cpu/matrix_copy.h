#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/dtype.h"

namespace deformd::conv::cpu {

// A view of floating values, with strides in elements. One of the two strides is 1.
template <typename Byte>
struct MatrixView {
  DType dtype = DType::kFloat32;
  Byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  // The view whose first element is this one's (row, column).
  MatrixView From(int64_t row, int64_t column) const {
    return {dtype, data + (row * row_stride + column * column_stride) * SizeOf(dtype), row_stride,
            column_stride};
  }
};

using SourceMatrix = MatrixView<const std::byte>;
using TargetMatrix = MatrixView<std::byte>;

template <typename Real>
inline constexpr DType kDTypeOf = sizeof(Real) == 8 ? DType::kFloat64 : DType::kFloat32;

template <typename Real>
SourceMatrix SourceOf(const Real* data, int64_t row_stride, int64_t column_stride) {
  return {kDTypeOf<Real>, reinterpret_cast<const std::byte*>(data), row_stride, column_stride};
}

template <typename Real>
TargetMatrix TargetOf(Real* data, int64_t row_stride, int64_t column_stride) {
  return {kDTypeOf<Real>, reinterpret_cast<std::byte*>(data), row_stride, column_stride};
}

// Copies, transposing and converting as the views ask. The source is float64, or one type is
// float32 and the other is no wider.
void CopyMatrix(SourceMatrix from, TargetMatrix to, int64_t rows, int64_t columns);

// Gives each of a row's first `count` float32 values the nearest that a half-precision `dtype` has.
void RoundTo(DType dtype, TargetMatrix row, int64_t count, int threads);

}  // namespace deformd::conv::cpu

#pragma once

// Conversions between a tensor's elements and their sums, for code that both back ends share.

#include <type_traits>

#ifndef __CUDACC__
#include <hwy/base.h>
#endif

#include "kernels/core/portable.h"

namespace deformd {

// The type in which sums of T accumulate.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename T>
DEFORMD_PORTABLE Wide<T> Widen(T value) {
#ifdef __CUDACC__
  return static_cast<Wide<T>>(value);
#else
  return hwy::ConvertScalarTo<Wide<T>>(value);
#endif
}

template <typename T>
DEFORMD_PORTABLE T Narrow(Wide<T> value) {
#ifdef __CUDACC__
  return static_cast<T>(value);
#else
  return hwy::ConvertScalarTo<T>(value);
#endif
}

}  // namespace deformd

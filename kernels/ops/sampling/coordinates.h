#pragma once

// Liveness and slopes jump at integers, so coordinates are worked out in float64, rounding after
// each operation of the definition: both back ends then agree on which side a point falls.

#include <cstdint>

#include "kernels/core/portable.h"
#include "kernels/ops/wide.h"

namespace deformd::sampling {

// A product that is not fused with the addition that follows it.
DEFORMD_PORTABLE double Product(double left, double right) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(left, right);
#else
  return left * right;
#endif
}

// Divides by a positive 32-bit integer, with the rounding of a true division.
class Denominator {
 public:
  Denominator() = default;
  DEFORMD_PORTABLE explicit Denominator(int32_t value) : value_(value), inverse_(1 / value_) {}

  DEFORMD_PORTABLE double Divide(double numerator) const {
#ifdef __CUDA_ARCH__
    // One correction by the exact remainder (Markstein, 1990) replaces a long division routine.
    const double estimate = Product(numerator, inverse_);
    return fma(fma(-estimate, value_, numerator), inverse_, estimate);
#else
    return numerator / value_;
#endif
  }

 private:
  double value_ = 1;
  [[maybe_unused]] double inverse_ = 1;  // Only the GPU reads it.
};

// A tensor of coordinates or their gradient. It has the data's type T, or float32 beside
// half-precision data.
template <typename Void>
struct Geometry {
  Void* data = nullptr;
  bool is_float32 = false;

  template <typename T>
  DEFORMD_PORTABLE Wide<T> Load(int64_t index) const {
    if (sizeof(T) == 2 && is_float32) return static_cast<const float*>(data)[index];
    return Widen(static_cast<const T*>(data)[index]);
  }

  template <typename T>
  DEFORMD_PORTABLE void Store(int64_t index, double value) const {
    if (sizeof(T) == 2 && is_float32) {
      static_cast<float*>(data)[index] = static_cast<float>(value);
    } else {
      static_cast<T*>(data)[index] = Narrow<T>(static_cast<Wide<T>>(value));
    }
  }
};

}  // namespace deformd::sampling

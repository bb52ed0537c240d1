#pragma once

// Floating-point atomics give another sum whenever threads arrive in another order. Integers do
// not, so a scatter scales a plane's values by a power of two and sums them in 64 bits, which is
// also more accurate than summing in float32. float64 gets a second word for what the first
// rounds off. Every addend is even, which leaves the lowest bit to mark a sum that met Inf or NaN.

#include <cmath>
#include <cstdint>
#include <limits>

#include <cuda/std/bit>

#include "kernels/ops/sampling/scatter.h"

namespace deformd::sampling {

inline constexpr uint32_t kNotFinite = 1;

// An `order` is an exponent, biased to be positive, that bounds a value: |value| < 2^(order -
// bias). It is 0 for zero and for what is not finite.
__device__ __forceinline__ int OrderOf(float value) {
  return value != 0 && isfinite(value) ? (__float_as_int(value) >> 23 & 0xff) + 1 : 0;
}

__device__ __forceinline__ int OrderOf(double value) {
  return value != 0 && isfinite(value) ? (__double2hiint(value) >> 20 & 0x7ff) + 1 : 0;
}

template <typename Real>
class FixedPoint {
 public:
  // For sums of `terms` terms whose values have at most this order.
  __device__ FixedPoint(int order, int64_t terms)
      : bits_(cuda::std::countl_zero(static_cast<uint64_t>(terms * kMaxAddsPerTerm + 1)) - 3) {
    constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
    shift_ = bits_ - (order - kBias);
    // The whole factor may be too large for Real.
    first_factor_ = scalbn(Real{1}, shift_ / 2);
    second_factor_ = scalbn(Real{1}, shift_ - shift_ / 2);
  }

  __device__ uint64_t Encode(Real value) const { return Even(Scaled(value)); }

  __device__ uint64_t EncodeRest(Real value) const {
    return Even(scalbn(Scaled(value) - rint(Scaled(value)), bits_));
  }

  __device__ Real Decode(uint64_t sum, uint64_t rest = 0) const {
    if (sum & kNotFinite) return std::numeric_limits<Real>::quiet_NaN();
    auto twice = static_cast<Real>(static_cast<int64_t>(sum));
    if constexpr (sizeof(Real) == 8) {
      twice += scalbn(static_cast<Real>(static_cast<int64_t>(rest)), -bits_);
    }
    return scalbn(twice, -shift_ - 1);
  }

 private:
  __device__ Real Scaled(Real value) const { return value * first_factor_ * second_factor_; }
  __device__ static uint64_t Even(Real value) { return static_cast<uint64_t>(llrint(value)) * 2; }

  int bits_;
  int shift_;
  Real first_factor_;
  Real second_factor_;
};

}  // namespace deformd::sampling

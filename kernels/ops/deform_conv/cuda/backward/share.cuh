#pragma once

#include <cstdint>

#include "kernels/ops/cuda/numeric.cuh"

namespace deformd::conv::gpu {

// How a point divides its column gradients among its cell's corners: two fractions and a factor.
template <typename T>
class alignas(4 * sizeof(T)) Share {
 public:
  Share() = default;
  __device__ __forceinline__ Share(Wide<T> down, Wide<T> right, Wide<T> factor)
      : down_(Encode(down)), right_(Encode(right)), factor_(factor) {}

  // The weights of the two lower corners, or of the two upper ones: left, then right.
  __device__ __forceinline__ void Weigh(bool lower, Wide<T> (&weights)[2]) const {
    const Wide<T> down = Decode(down_);
    const Wide<T> both = (lower ? down : 1 - down) * factor_;
    const Wide<T> right = Decode(right_);
    weights[0] = (1 - right) * both;
    weights[1] = right * both;
  }

  __device__ __forceinline__ void Cancel() { factor_ = 0; }

 private:
  // Fifteen bits are plenty beside half-precision data.
  static constexpr bool kFixed = sizeof(T) == 2;
  static constexpr Wide<T> kOne = kFixed ? 1 << 15 : 1;
  using Fraction = std::conditional_t<kFixed, uint16_t, T>;

  static __device__ __forceinline__ Fraction Encode(Wide<T> fraction) {
    return static_cast<Fraction>(kFixed ? rint(fraction * kOne) : fraction);
  }
  static __device__ __forceinline__ Wide<T> Decode(Fraction fraction) {
    return static_cast<Wide<T>>(fraction) / kOne;
  }

  Fraction down_;
  Fraction right_;
  Wide<T> factor_;
};

}  // namespace deformd::conv::gpu

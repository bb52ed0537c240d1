#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "kernels/core/portable.h"

namespace deformd {

// Divides non-negative integers by a positive one that is known before the kernel starts.
template <typename Index>
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(Index value) : value_(value) {}

  DEFORMD_PORTABLE Index value() const { return value_; }
  DEFORMD_PORTABLE Index Quotient(Index dividend) const { return dividend / value_; }

 private:
  Index value_ = 1;
};

// By multiplication, after Granlund and Montgomery (1994): a GPU has no integer divider.
template <>
class Divisor<int32_t> {
 public:
  Divisor() = default;
  explicit Divisor(int32_t value)
      : value_(value),
        shift_(std::bit_width(static_cast<uint32_t>(value - 1))),
        multiplier_((((uint64_t{1} << shift_) - value) << 32) / value + 1) {}

  DEFORMD_PORTABLE int32_t value() const { return value_; }

  DEFORMD_PORTABLE int32_t Quotient(uint32_t dividend) const {
    const auto high = static_cast<uint32_t>(uint64_t{dividend} * multiplier_ >> 32);
    return static_cast<int32_t>((high + dividend) >> shift_);
  }

 private:
  int32_t value_ = 1;
  uint32_t shift_ = 0;
  uint32_t multiplier_ = 1;
};

template <typename Index>
DEFORMD_PORTABLE Index operator/(std::type_identity_t<Index> dividend,
                                 const Divisor<Index>& divisor) {
  return divisor.Quotient(dividend);
}

template <typename Index>
DEFORMD_PORTABLE Index operator%(std::type_identity_t<Index> dividend,
                                 const Divisor<Index>& divisor) {
  return dividend - dividend / divisor * divisor.value();
}

}  // namespace deformd

#pragma once

#include <bit>
#include <cstdint>

#include "kernels/core/portable.h"

namespace deformd {

// Division by a launch constant in three instructions, where the GPU's own takes about twenty.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int32_t value)
      : value_(value),
        shift_(std::bit_width(static_cast<uint32_t>(value - 1))),
        magic_((((uint64_t{1} << shift_) - value) << 32) / value + 1) {}

  DEFORMD_PORTABLE int32_t value() const { return value_; }

  // `dividend` is not negative.
  DEFORMD_PORTABLE friend int32_t operator/(int32_t dividend, const Divisor& divisor) {
    const auto bits = static_cast<uint32_t>(dividend);
    const auto high = static_cast<uint32_t>((uint64_t{bits} * divisor.magic_) >> 32);
    return static_cast<int32_t>((high + bits) >> divisor.shift_);
  }

  DEFORMD_PORTABLE friend int32_t operator%(int32_t dividend, const Divisor& divisor) {
    return dividend - dividend / divisor * divisor.value_;
  }

 private:
  int32_t value_ = 1;
  uint32_t shift_ = 0;
  uint32_t magic_ = 1;
};

}  // namespace deformd

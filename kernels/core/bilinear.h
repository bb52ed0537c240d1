#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"

namespace deformd {

// Where a coordinate falls along one axis: two indices on the axis and their weights. They mean
// nothing for a dead coordinate, which must not be read even to multiply by zero: it may hold Inf.
template <typename Real>
struct AxisSample {
  int32_t low = 0;
  int32_t high = 0;
  Real low_weight = 0;
  Real high_weight = 0;
  bool live = false;
};

// Bounds an axis and the reach of a kernel, so that index arithmetic fits in 32 bits.
inline constexpr int32_t kMaxAxisSize = int32_t{1} << 29;

// A coordinate under the convolution's rule: live in (-1, size), with zeros off the axis.
template <typename Real>
struct ZeroPadded {
  DEFORMD_PORTABLE ZeroPadded(int32_t base, Real offset, int32_t size) {
    // This leaves NaN and huge offsets dead, but small enough to convert to an integer.
    constexpr auto kFar = Real{2 * kMaxAxisSize};
    offset = std::fmin(std::fmax(offset, -kFar), kFar);
    // Adding the base as an integer keeps the fraction exact on wide maps.
    const Real whole = std::floor(offset);
    fraction = offset - whole;
    low = base + static_cast<int32_t>(whole);
    has_low = static_cast<uint32_t>(low) < static_cast<uint32_t>(size);
    has_high = static_cast<uint32_t>(low + 1) < static_cast<uint32_t>(size);
  }

  DEFORMD_PORTABLE bool live() const { return has_low || (has_high && fraction > 0); }

  // Live, or at exactly -1.
  DEFORMD_PORTABLE bool touches() const { return has_low || has_high; }

  // A neighbour off the axis gets the other one's index with no weight, so both can be read.
  DEFORMD_PORTABLE AxisSample<Real> Sample() const {
    return {has_low ? low : low + 1, has_high ? low + 1 : low, has_low ? 1 - fraction : 0,
            has_high ? fraction : 0, live()};
  }

  int32_t low;  // The coordinate's floor.
  Real fraction;
  bool has_low;
  bool has_high;
};

}  // namespace deformd

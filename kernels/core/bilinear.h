#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"

namespace deformd {

// Where a coordinate falls along one axis: two indices on the axis and their weights. All is zero
// for a dead coordinate, whose value must not reach the result even times zero: it may be Inf.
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

// The convolution's rule: `base + offset` is live in (-1, size), and off the axis reads zero.
// A neighbour off the axis gets the other one's index with no weight, so both can be read.
template <typename Real>
DEFORMD_PORTABLE AxisSample<Real> SampleZeroPadded(int32_t base, Real offset, int32_t size) {
  // NaN fails this too, before any conversion to an integer.
  if (!(std::abs(offset) <= Real{2 * kMaxAxisSize})) return {};
  // Adding the base as an integer keeps the fraction exact on wide maps.
  const Real whole = std::floor(offset);
  const int32_t low = base + static_cast<int32_t>(whole);
  const Real high_weight = offset - whole;
  // Not 1 - high_weight, which cancels to nothing just below zero.
  const Real low_weight = high_weight == 0 ? 1 : (whole + 1) - offset;
  if (low < -1 || low >= size || size == 0 || (low == -1 && high_weight == 0)) return {};
  if (low == -1) return {0, 0, 0, high_weight, true};
  if (low == size - 1) return {low, low, low_weight, 0, true};
  return {low, low + 1, low_weight, high_weight, true};
}

}  // namespace deformd

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"

namespace deformd {

// The two bilinear rules that move a live point near the plane's edge onto the plane.
enum class ClampRule : uint8_t {
  kAlign,              // BorderAlign and RoI pooling: live up to a pixel outside.
  kPositionSensitive,  // PSROI pooling: live up to half a pixel outside, and flat at integers.
};

// The closed range of live coordinates on an axis.
struct LiveRange {
  DEFORMD_PORTABLE LiveRange(ClampRule rule, int32_t size)
      : min(rule == ClampRule::kAlign ? -1 : -0.5), max(size - 1 - min) {}

  // False for NaN.
  DEFORMD_PORTABLE bool Contains(double coordinate) const {
    return coordinate >= min && coordinate <= max;
  }

  double min;
  double max;
};

// Where a live coordinate falls along one axis.
template <typename Real>
struct ClampedSample {
  int32_t low;
  int32_t high;  // `low` or the next index.
  Real high_weight;
  Real slope;  // The derivative of `high_weight`: 1, or 0 where the axis is flat.

  DEFORMD_PORTABLE Real low_weight() const { return 1 - high_weight; }
};

// `coordinate` is live, and `size` is positive.
template <typename Real>
DEFORMD_PORTABLE ClampedSample<Real> SampleClamped(ClampRule rule, double coordinate,
                                                   int32_t size) {
  const bool below = coordinate < 0;
  const double clamped = below ? 0 : coordinate;
  const auto low = std::min(static_cast<int32_t>(clamped), size - 1);
  const double fraction = clamped - low;
  const bool spans = low < size - 1 && (rule == ClampRule::kAlign || fraction > 0);
  return {low, low + (spans ? 1 : 0), spans ? static_cast<Real>(fraction) : 0,
          spans && !below ? Real{1} : Real{0}};
}

}  // namespace deformd

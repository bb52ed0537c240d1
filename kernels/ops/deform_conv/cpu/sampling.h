#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/ops/deform_conv/shape.h"

namespace deformd::conv::cpu {

// The most lanes that the vector code uses. Arrays are padded so that it can run over their ends.
inline constexpr int kMaxLanes = 16;

// The hardware cannot predict the points, so each is fetched this many pixels before its turn.
inline constexpr int kPrefetchPixels = 4;

// A stride for rows of `length` values that holds whole vectors, and spreads over the cache's sets.
inline int64_t PaddedStride(int64_t length) { return RoundUp(length, kMaxLanes) | kMaxLanes; }

// An integer that fills the same vector lane as a Real.
template <typename Real>
using LaneInt = std::conditional_t<sizeof(Real) == 8, int64_t, int32_t>;

// A channels-last copy of a few channels of one image, inside a border of zeros. The border gives
// every point four corners at fixed distances from each other, so sampling has no branches.
struct BorderedPlane {
  int64_t height;
  int64_t width;

  int64_t row_pixels() const { return width + 2; }
  int64_t pixels() const { return (height + 2) * row_pixels() + 1; }

  // The position of (y, x), each from -1. It fits in 32 bits without a sign.
  int64_t At(int64_t y, int64_t x) const { return (y + 1) * row_pixels() + x + 1; }

  // Its four corners are all on the border: two end a row, and two start the next.
  int64_t dead_point() const { return At(-1, width); }
};

// What a SamplingTable adds for the gradients of the offsets and masks.
template <typename Real>
struct SlopeTable {
  LaneInt<Real>* corners = nullptr;  // Null if they are not wanted.
  Real* weights = nullptr;           // Four rows for each tap: top, bottom, left and right.
  bool boundary_slope = false;       // Whether these corners treat a point at -1 as live.
  bool has_mask = false;
};

// Where a tile of output pixels samples, for one offset group. Each array has rows of `stride`
// values, one for each pixel.
template <typename Real>
struct SamplingTable {
  int64_t stride;
  LaneInt<Real>* origins;  // Two rows: the y and x of the first tap, before its offset.
  Real* offsets;           // Two rows for each tap.
  Real* masks;             // One row for each tap.
  LaneInt<Real>* corners;  // One row for each tap: the position of the top left corner.
  Real* weights;           // Four rows for each tap, with the mask folded in.
  SlopeTable<Real> slopes = {};
};

// Derives the corners and weights of the first `pixels` pixels from the other three arrays, by the
// rule of ZeroPadded.
template <typename Real>
void FillTable(const Layer& layer, BorderedPlane plane, const SamplingTable<Real>& table,
               int pixels);

template <typename Real>
struct Gather {
  BorderedPlane plane;
  const Real* input;  // (plane.pixels(), channels)
  int64_t channels;
  int taps;
  int pixels;
  Real* columns;  // (pixels, taps, channels); up to kMaxLanes values after each row are spoilt.
  int64_t column_stride;
};

template <typename Real>
void SampleColumns(const SamplingTable<Real>& table, const Gather<Real>& gather);

// The same for an ordinary convolution: each point is its top left corner, and reads no other.
template <typename Real>
void CopyColumns(const SamplingTable<Real>& table, const Gather<Real>& gather);

// Replaces logits with `scale` times their sigmoid. `count` is a multiple of kMaxLanes.
template <typename Real>
void ScaledSigmoid(Real* values, int64_t count, Real scale);

}  // namespace deformd::conv::cpu

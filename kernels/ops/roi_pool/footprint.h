#pragma once

// A bin's samples form a grid, so its sum is separable: each pixel that it touches is read once,
// with the product of its row's weight and its column's.

#include <cstdint>

#include "kernels/ops/roi_pool/bin.h"

namespace deformd::pool {

inline constexpr int kMaxTaps = 16;

// A row or column that a bin touches, with the sum of its samples' weights and of their
// derivatives.
template <typename Real, bool kSlopes>
struct alignas(kSlopes ? sizeof(Real) : 8) Tap {
  DEFORMD_PORTABLE Real slope() const { return kSlopes ? sums[kSlopes] : 0; }

  DEFORMD_PORTABLE void Add(Real weight, Real slope) {
    sums[0] += weight;
    if (kSlopes) sums[kSlopes] += slope;
  }

  int32_t index;
  Real sums[kSlopes ? 2 : 1];
};

struct TapRun {
  int32_t count;
  int32_t next_sample;  // The first that did not fit.
};

// Merges samples from `sample` on into as many taps as fit. Samples ascend, so only the last two
// taps can still grow.
template <typename Real, bool kSlopes, int kRoom>
DEFORMD_PORTABLE TapRun FillTaps(const BinSide& side, int32_t sample,
                                 Tap<Real, kSlopes> (&taps)[kRoom]) {
  int32_t count = 0;
  Tap<Real, kSlopes> low = {-1, {}};
  Tap<Real, kSlopes> high = {-1, {}};
  DEFORMD_NO_UNROLL
  for (; sample < side.live() && count + 4 <= kRoom; ++sample) {
    const ClampedSample<Real> point = side.Sample<Real>(sample);
    if (point.low != low.index) {
      if (low.index >= 0) taps[count++] = low;
      if (high.index >= 0 && high.index != point.low) taps[count++] = high;
      low = high.index == point.low ? high : Tap<Real, kSlopes>{point.low, {}};
      high = {-1, {}};
    }
    low.Add(point.low_weight(), -point.slope);
    high.Add(point.high_weight, point.slope);
    if (point.high != point.low) high.index = point.high;
  }
  if (low.index >= 0) taps[count++] = low;
  if (high.index >= 0) taps[count++] = high;
  return {count, sample};
}

// One pixel that a bin touches, with the weight of all its samples and that weight's derivatives.
template <typename Real>
struct Touch {
  int32_t pixel;  // In the plane of the bin's group.
  Real weight;
  Real slope_y;
  Real slope_x;
};

// A GPU thread has kAtOnce pixels of a row in flight.
template <int kAtOnce = 1, typename Real, bool kSlopes, typename Visit>
DEFORMD_PORTABLE void VisitPatch(const Tap<Real, kSlopes>* rows, int32_t height,
                                 const Tap<Real, kSlopes>* columns, int32_t width,
                                 int32_t plane_width, const Visit& visit) {
  DEFORMD_NO_UNROLL
  for (int32_t down = 0; down < height; ++down) {
    const Tap<Real, kSlopes> row = rows[down];
#ifdef __CUDA_ARCH__
#pragma unroll kAtOnce
#endif
    for (int32_t across = 0; across < width; ++across) {
      const Tap<Real, kSlopes> column = columns[across];
      visit(Touch<Real>{row.index * plane_width + column.index, row.sums[0] * column.sums[0],
                        row.slope() * column.sums[0], row.sums[0] * column.slope()});
    }
  }
}

// Room for the taps of one patch of a bin.
template <typename Real, bool kSlopes, int kRoom = kMaxTaps>
struct Patch {
  Tap<Real, kSlopes> rows[kRoom];
  Tap<Real, kSlopes> columns[kRoom];
};

// Calls visit(touch) for each pixel, in patches that fit, and end_patch() after
// each patch. Summing patch by patch keeps the sum over a large bin accurate.
template <int kAtOnce = 1, typename Patch, typename Visit, typename EndPatch>
DEFORMD_PORTABLE void ForEachTouch(const Bin& bin, Patch& patch, const Visit& visit,
                                   const EndPatch& end_patch) {
  if (!bin.live()) return;
  auto& [rows, columns] = patch;
  for (TapRun down = {}; down.next_sample < bin.rows.live();) {
    down = FillTaps(bin.rows, down.next_sample, rows);
    for (TapRun across = {}; across.next_sample < bin.columns.live();) {
      across = FillTaps(bin.columns, across.next_sample, columns);
      VisitPatch<kAtOnce>(rows, down.count, columns, across.count, bin.width, visit);
      end_patch();
    }
  }
}

// The gradient of a shift, in pixels.
struct ShiftGradient {
  double y = 0;
  double x = 0;
};

// The gradient of one part's shift over some channels. `dot_of(bin number, bin)` gives a function
// from a pixel to the sum over those channels of the input there times the bin's gradient.
template <typename T, typename Patch, typename DotOf>
DEFORMD_PORTABLE void AddShiftGradient(const View& view, const Roi& roi, int32_t of_class,
                                       int32_t part, Patch& patch, const DotOf& dot_of,
                                       ShiftGradient& total) {
  using Real = Wide<T>;
  const CellBins bins(view, part, view.y.parts, view.x.parts);
  for (int32_t index = 0; index < bins.count(); ++index) {
    const int32_t number = bins.Bin(view, index);
    const Bin bin = BinOf<T>(view, roi, of_class, number);
    const auto dot = dot_of(number, bin);
    const Real share = bin.Share<Real>();
    Real y = 0;
    Real x = 0;
    ForEachTouch(
        bin, patch,
        [&](const Touch<Real>& touch) {
          const Real product = dot(touch.pixel);
          y += touch.slope_y * product;
          x += touch.slope_x * product;
        },
        [&] {
          total.y += share * y;
          total.x += share * x;
          y = x = 0;
        });
  }
}

template <typename T>
DEFORMD_PORTABLE void StoreShiftGradient(const View& view, const Roi& roi, int32_t of_class,
                                         int32_t part, const ShiftGradient& gradient) {
  // A side may overflow float64, and then all of its points are dead.
  const auto scaled = [&](double slope, const RoiSide& side) {
    return slope == 0 ? 0 : slope * view.shift_scale * side.extent;
  };
  const int64_t at = view.ShiftAt(roi.index, of_class, part);
  view.grad_shifts.Store<T>(at, scaled(gradient.x, roi.x));
  view.grad_shifts.Store<T>(at + view.parts(), scaled(gradient.y, roi.y));
}

}  // namespace deformd::pool

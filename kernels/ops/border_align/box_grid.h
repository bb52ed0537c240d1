#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/ops/border_align/view.h"
#include "kernels/ops/divisor.h"

namespace deformd::border {

// Deals boxes out in compact patches. Dense detectors give one box for each pixel, in order; any
// other list counts as a narrow grid. The grid is cut into bands of rows and those into strips of
// columns, and a patch is a run of strips, so that only the last one is short.
class BoxGrid {
 public:
  static constexpr int kPatchBoxes = 32;

  BoxGrid() = default;

  explicit BoxGrid(const View& view)
      : count_(view.box_count),
        width_(view.box_count == view.pixels() && view.width >= kStripWidth ? view.width
                                                                            : kStripWidth),
        height_(static_cast<int32_t>(CeilDiv(count_, width_))),
        band_rows_(CeilDiv(width_, kStripWidth) * kBandHeight),
        patches_(CeilDiv(int64_t{CeilDiv(width_, kStripWidth)} * height_, kPatchRows)) {}

  DEFORMD_PORTABLE const Divisor<int32_t>& patches() const { return patches_; }

  // Negative for a slot past the grid's edge.
  DEFORMD_PORTABLE int64_t Box(int32_t patch, uint32_t slot) const {
    const auto strip_row = static_cast<int32_t>(patch * kPatchRows + slot / kStripWidth);
    const int32_t band = band_rows_.Quotient(strip_row);
    const int32_t in_band = strip_row - band * band_rows_.value();
    const int32_t rows = std::clamp(height_ - band * kBandHeight, 1, int32_t{kBandHeight});
    const int32_t strip = rows == kBandHeight ? in_band / kBandHeight : in_band / rows;
    const int64_t column = int64_t{strip} * kStripWidth + slot % kStripWidth;
    const int64_t box = int64_t{band * kBandHeight + in_band - strip * rows} * width_ + column;
    return column < width_ && box < count_ ? box : -1;
  }

 private:
  // A warp takes one row of a strip, and so writes neighbouring results.
  static constexpr int kStripWidth = 4;
  static constexpr int kBandHeight = 4;
  static constexpr int kPatchRows = kPatchBoxes / kStripWidth;

  int64_t count_ = 0;
  int32_t width_ = 0;
  int32_t height_ = 0;
  Divisor<int32_t> band_rows_;  // The rows of all the strips in a band.
  Divisor<int32_t> patches_;
};

}  // namespace deformd::border

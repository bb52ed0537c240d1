#pragma once

#include <cstdint>

#include "kernels/ops/deform_conv/cpu/blocking.h"

namespace deformd::conv::cpu {

// `count` panels of one `size`, which together may be a little larger than what they cover.
struct EvenPanels {
  int64_t count;
  int64_t size;

  int64_t padded() const { return count * size; }
};

// The forward pass's bundles, passes and runs, as the backward pass multiplies them. Passes are
// counted through all bundles. Each has a matrix of filters, (bundle's outputs, depth), and the
// weights and their gradient are both kept in that form.
struct GradientBlocking : Blocking {
  explicit GradientBlocking(const Layer& layer);

  EvenPanels depth_panels;
  EvenPanels out_panels;

  int64_t all_passes() const { return bundles * passes(); }
  int64_t FirstOutputOf(int64_t pass) const { return pass / passes() * bundle_out_channels(); }

  // Between the rows of a matrix of filters or of columns.
  int64_t stride() const { return depth_panels.padded() + kMaxLanes; }

  int64_t FiltersAt(int64_t pass) const { return pass * out_panels.padded() * stride(); }
  int64_t filter_values() const { return FiltersAt(all_passes()); }

  // The size of a tile sets the order of the sums, so it follows from the shape alone.
  int TilePixels(const Extent& extent) const;
};

template <typename Real>
void PackFilters(const GradientBlocking& blocking, const void* weight, Real* filters, int threads);

template <typename Real>
void UnpackFilters(const GradientBlocking& blocking, const Real* filters, void* weight,
                   int threads);

}  // namespace deformd::conv::cpu

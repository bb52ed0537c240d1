#pragma once

#include <cstdint>
#include <memory>

#include <absl/status/statusor.h>

#include "kernels/ops/deform_conv/cpu/blocking.h"
#include "kernels/ops/deform_conv/cpu/tile_table.h"

namespace deformd::conv::cpu {

// What one thread does at a time: some output channels of consecutive pixels of an image.
template <typename Real>
struct Tile {
  TilePoints points;
  const Real* staged;   // The image's bordered planes.
  TargetMatrix output;  // From the tile's first pixel.
  Interval panels;      // Counted through all bundles.
};

// Computes tiles of up to a fixed number of pixels.
template <typename Real>
class TileKernel {
 public:
  static absl::StatusOr<TileKernel> Create(const Blocking& blocking, int pixels, int threads);

  int pixels() const { return pixels_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

  absl::Status Run(const Tile<Real>& tile, const Real* packed, Worker worker) const;

 private:
  class Progress;

  TileKernel(const Blocking& blocking, int pixels) : blocking_(blocking), pixels_(pixels) {}

  void LayOutWorkspace();

  Blocking blocking_;
  int pixels_;
  std::unique_ptr<const Product<Real>> full_panel_;  // Null if the last panel is the only one.
  std::unique_ptr<const Product<Real>> last_panel_;

  TableLayout<Real> table_;
  Region<Real> columns_;
  Region<Real> sums_;
  Region<> product_scratch_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace deformd::conv::cpu

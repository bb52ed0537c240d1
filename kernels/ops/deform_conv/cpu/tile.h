#pragma once

#include <cstdint>
#include <memory>

#include <absl/status/statusor.h>

#include "kernels/ops/buffer_layout.h"
#include "kernels/ops/deform_conv/cpu/arrange.h"

namespace deformd::conv::cpu {

// What one thread does at a time: some output channels of consecutive pixels of an image.
template <typename Real>
struct Tile {
  const Image& image;
  const Real* staged;  // The image's bordered planes.
  Interval pixels;
  Interval panels;  // Counted through all bundles.
};

// Computes tiles of up to a fixed number of pixels. Each thread has its number and a workspace.
template <typename Real>
class TileKernel {
 public:
  static absl::StatusOr<TileKernel> Create(const Blocking& blocking, int pixels, int threads);

  int pixels() const { return pixels_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

  absl::Status Run(const Tile<Real>& tile, const Real* packed, std::byte* workspace,
                   int thread) const;

 private:
  class Worker;

  TileKernel(const Blocking& blocking, int pixels) : blocking_(blocking), pixels_(pixels) {}

  void LayOutWorkspace();

  Blocking blocking_;
  int pixels_;
  std::unique_ptr<const Product<Real>> full_panel_;  // Null if the last panel is the only one.
  std::unique_ptr<const Product<Real>> last_panel_;

  int64_t table_stride_ = 0;
  Region<LaneInt<Real>> origins_;
  Region<Real> offsets_;
  Region<Real> masks_;
  Region<LaneInt<Real>> corners_;
  Region<Real> weights_;
  Region<Real> columns_;
  Region<Real> sums_;
  Region<> product_scratch_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace deformd::conv::cpu

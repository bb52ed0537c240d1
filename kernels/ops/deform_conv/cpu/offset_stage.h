#pragma once

// The ordinary convolution from which a Pack layer derives its offsets and mask.

#include <cstdint>

#include <absl/status/statusor.h>

#include "kernels/ops/deform_conv/cpu/tile.h"
#include "kernels/ops/deform_conv/validate.h"

namespace deformd::conv::cpu {

struct OffsetLayer {
  // It takes the runs of the deformable stage, so that both can read one staged image.
  OffsetLayer(const pack::PackShape& shape, const Blocking& deformable);

  Blocking blocking;
  int64_t offsets;  // The channels before the mask's.
  double mask_scale;
  bool has_own_input;
};

// Derives one tile's points at a time, so they never leave the thread's cache.
template <typename Real>
class OffsetStage {
 public:
  static absl::StatusOr<OffsetStage> Create(const OffsetLayer& layer, int pixels, int threads);

  int64_t workspace_bytes() const { return derived_at() + derived_bytes_; }

  // Points the offset and mask of `points` into the worker's workspace.
  absl::Status Derive(const Real* staged, const Real* packed, Worker worker,
                      TilePoints& points) const;

 private:
  OffsetStage(const OffsetLayer& layer, TileKernel<Real> kernel);

  int64_t derived_at() const { return kernel_.workspace_bytes(); }

  OffsetLayer layer_;
  TileKernel<Real> kernel_;
  int64_t stride_;
  int64_t derived_bytes_;
};

}  // namespace deformd::conv::cpu

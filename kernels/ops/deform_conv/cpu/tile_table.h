#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/ops/buffer_layout.h"
#include "kernels/ops/deform_conv/cpu/matrix_copy.h"
#include "kernels/ops/deform_conv/cpu/sampling.h"
#include "kernels/ops/deform_conv/cpu/tasks.h"

namespace deformd::conv::cpu {

// Consecutive output pixels of an image, and where they sample. The views start at the first one.
struct TilePoints {
  Extent extent;
  Interval pixels;
  SourceMatrix offset = {};  // Null for an ordinary convolution.
  SourceMatrix mask = {};

  int size() const { return static_cast<int>(pixels.size()); }
  BorderedPlane plane() const { return {extent.height, extent.width}; }
};

// The place of a SamplingTable in a workspace.
template <typename Real>
class TableLayout {
 public:
  TableLayout() = default;

  TableLayout(const Layer& layer, int pixels, BufferLayout& layout)
      : stride_(PaddedStride(pixels)),
        origins_(layout.Add<LaneInt<Real>>(2 * stride_)),
        offsets_(layout.Add<Real>(2 * stride_ * layer.taps())),
        masks_(layout.Add<Real>(stride_ * layer.taps())),
        corners_(layout.Add<LaneInt<Real>>(stride_ * layer.taps())),
        weights_(layout.Add<Real>(4 * stride_ * layer.taps())) {}

  SamplingTable<Real> In(std::byte* workspace) const {
    return {stride_,
            origins_.In(workspace),
            offsets_.In(workspace),
            masks_.In(workspace),
            corners_.In(workspace),
            weights_.In(workspace)};
  }

 private:
  int64_t stride_ = 0;
  Region<LaneInt<Real>> origins_;
  Region<Real> offsets_;
  Region<Real> masks_;
  Region<LaneInt<Real>> corners_;
  Region<Real> weights_;
};

// Keeps a tile's table filled for the offset group that is in use.
template <typename Real>
class TileTable {
 public:
  TileTable(const Layer& layer, const TilePoints& points, const SamplingTable<Real>& table);

  const SamplingTable<Real>& ForChannel(int64_t channel);

 private:
  const Layer& layer_;
  const TilePoints& points_;
  const SamplingTable<Real> table_;
  int64_t offset_group_ = -1;
};

}  // namespace deformd::conv::cpu

#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/ops/deform_conv/cpu/product.h"
#include "kernels/ops/deform_conv/cpu/sampling.h"
#include "kernels/ops/deform_conv/shape.h"

namespace deformd::conv::cpu {

inline constexpr int64_t kPanelWidth = 64;

// How a layer's channels are cut into pieces that fit the caches.
//
// A bundle is a few narrow weight groups, or a single wide one, multiplied as one block-diagonal
// matrix. Its input channels are taken a pass at a time, and its output channels a panel at a
// time. A pass is made of runs, whose channels lie side by side and share their sampling points.
struct Blocking {
  // `run` is the number of channels in a run, or 0 for the best.
  explicit Blocking(const Layer& layer, int64_t run = 0);

  Layer layer;
  int64_t bundles;
  int64_t pass_channels;
  int64_t run_channels;

  int64_t bundle_channels() const { return layer.channels / bundles; }
  int64_t bundle_out_channels() const { return layer.out_channels / bundles; }
  int64_t passes() const { return bundle_channels() / pass_channels; }
  int64_t runs() const { return layer.channels / run_channels; }

  // A pixel's columns for one pass are in the order (run, tap, channel).
  int64_t depth() const { return pass_channels * layer.taps(); }
  int64_t column_stride() const { return RoundUp(depth(), kMaxLanes) + kMaxLanes; }

  // Of one bundle. All panels but the last are kPanelWidth wide.
  int64_t padded_width() const { return RoundUp(bundle_out_channels(), kWidthStep); }
  int64_t panels() const { return CeilDiv(padded_width(), kPanelWidth); }
  int64_t PanelWidth(int64_t panel) const {
    return std::min(kPanelWidth, padded_width() - panel * kPanelWidth);
  }

  // Packed weights are a (depth, width) matrix for each bundle, pass and panel, then the biases.
  int64_t WeightsAt(int64_t bundle, int64_t pass, int64_t panel) const {
    return ((bundle * passes() + pass) * padded_width() + panel * kPanelWidth) * depth();
  }
  int64_t BiasAt(int64_t bundle, int64_t panel) const {
    return WeightsAt(bundles, 0, 0) + bundle * padded_width() + panel * kPanelWidth;
  }
  int64_t packed_elements() const { return BiasAt(bundles, 0); }

  // The values from one run's bordered plane to the next.
  int64_t PlaneStride(const Extent& extent) const {
    const BorderedPlane plane{extent.height, extent.width};
    return RoundUp(plane.pixels() * run_channels, kMaxLanes) + kMaxLanes;
  }

  // How many output pixels are multiplied at once. It can change the order of oneDNN's sums, so
  // it follows from one request alone.
  int TilePixels(const Extent& extent, int threads) const;
};

}  // namespace deformd::conv::cpu

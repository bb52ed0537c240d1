#include "kernels/ops/deform_conv/cpu/blocking.h"

#include <numeric>

namespace deformd::conv::cpu {
namespace {

// A tile's columns and one panel of weights share the L2 cache.
constexpr int64_t kPassDepth = 576;
constexpr int64_t kMaxTileValues = 144 * kPassDepth;
constexpr int64_t kMaxTilePixels = 384;

// With fewer pixels than this, reading the weights takes longer than multiplying by them.
constexpr int64_t kMinTilePixels = 32;

// Bundles groups while that fills lanes that would otherwise be padding.
int64_t GroupsPerBundle(const Layer& layer) {
  int64_t best = 1;
  const auto cost = [&](int64_t groups) {
    // The product's width, plus the price of a short run and a small call.
    return RoundUp(groups * layer.group_out_channels(), kWidthStep) +
           256.0 / static_cast<double>(std::min<int64_t>(groups * layer.group_channels(), 16));
  };
  for (int64_t groups = 2; groups <= std::min<int64_t>(layer.groups, kPanelWidth); ++groups) {
    if (layer.groups % groups == 0 && cost(groups) < cost(best)) best = groups;
  }
  return best;
}

// The divisor of `count` nearest to `target` in ratio, favouring those that fill whole vectors.
int64_t DivisorNear(int64_t count, int64_t target, int64_t channels_each) {
  const auto cost = [&](int64_t divisor) {
    const int64_t channels = divisor * channels_each;
    const double padding = 1.0 * RoundUp(channels, kMaxLanes) / channels;
    return std::max(1.0 * channels / target, 1.0 * target / channels) * padding * padding;
  };
  int64_t best = count;
  for (int64_t small = 1; small * small <= count; ++small) {
    if (count % small != 0) continue;
    for (int64_t divisor : {count / small, small}) {
      if (cost(divisor) < cost(best)) best = divisor;
    }
  }
  return best;
}

}  // namespace

Blocking::Blocking(const Layer& layer, int64_t run)
    : layer(layer), bundles(layer.groups / GroupsPerBundle(layer)) {
  const int64_t target = std::max<int64_t>(kMaxLanes, kPassDepth / layer.taps());
  const int64_t shared = std::gcd(bundle_channels(), layer.offset_group_channels());
  run_channels = run > 0 ? run : DivisorNear(shared, target, 1);
  pass_channels =
      run_channels * DivisorNear(bundle_channels() / run_channels, target, run_channels);
}

int Blocking::TilePixels(const Extent& extent, int threads) const {
  const int64_t pixels = extent.out_pixels();
  const int64_t fitting = std::clamp<int64_t>(kMaxTileValues / depth(), 1, kMaxTilePixels);
  const int64_t tiles_for_threads = CeilDiv(int64_t{threads}, extent.images * bundles * panels());
  const int64_t tiles =
      std::max(CeilDiv(pixels, fitting), std::min(tiles_for_threads, pixels / kMinTilePixels));
  // Whole cache lines of each NCHW plane, unless the last tile's padding would be felt.
  const bool whole_lines = tiles >= 16 && fitting >= kMinTilePixels;
  return static_cast<int>(RoundUp(CeilDiv(pixels, tiles), whole_lines ? kMaxLanes : kRowStep));
}

}  // namespace deformd::conv::cpu

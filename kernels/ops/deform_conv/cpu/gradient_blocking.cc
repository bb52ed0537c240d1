#include "kernels/ops/deform_conv/cpu/gradient_blocking.h"

#include <algorithm>

#include "kernels/ops/deform_conv/cpu/matrix_copy.h"
#include "kernels/ops/deform_conv/cpu/tasks.h"

namespace deformd::conv::cpu {
namespace {

constexpr int64_t kMaxOutPanel = 128;
constexpr int64_t kMaxTilePixels = 256;
constexpr int64_t kMaxTileValues = int64_t{2} << 20;

EvenPanels Cover(int64_t length, int64_t largest, int64_t step) {
  const int64_t count = CeilDiv(length, largest);
  return {count, RoundUp(CeilDiv(length, count), step)};
}

// Calls visit(place in the weight tensor, place in the filters, channels) for the channels that
// each output has in each run. They are (channel, tap) in the first and (tap, channel) in the
// second.
void ForEachPiece(const GradientBlocking& blocking, int threads,
                  absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  const Layer& layer = blocking.layer;
  const int64_t run = blocking.run_channels;
  const int64_t outputs = blocking.bundle_out_channels();
  ParallelFor(threads, blocking.all_passes(), [&](int64_t pass, int /*thread*/) {
    const int64_t pass_begin = pass * blocking.pass_channels;
    for (int64_t row = 0; row < outputs; ++row) {
      const int64_t output = blocking.FirstOutputOf(pass) + row;
      const int64_t group_begin = output / layer.group_out_channels() * layer.group_channels();
      const int64_t end =
          std::min(pass_begin + blocking.pass_channels, group_begin + layer.group_channels());
      for (int64_t channel = std::max(pass_begin, group_begin); channel < end;) {
        const int64_t in_run = channel % run;
        const int64_t count = std::min(run - in_run, end - channel);
        const int64_t column = (channel - in_run - pass_begin) * layer.taps() + in_run;
        visit((output * layer.group_channels() + channel - group_begin) * layer.taps(),
              blocking.FiltersAt(pass) + row * blocking.stride() + column, count);
        channel += count;
      }
    }
  });
}

}  // namespace

GradientBlocking::GradientBlocking(const Layer& layer)
    : Blocking(layer),
      depth_panels(Cover(depth(), kPanelWidth, kWidthStep)),
      out_panels(Cover(bundle_out_channels(), kMaxOutPanel, kRowStep)) {}

int GradientBlocking::TilePixels(const Extent& extent) const {
  const int64_t pixel_values = all_passes() * stride() + layer.out_channels;
  const int64_t fitting = std::clamp<int64_t>(kMaxTileValues / pixel_values, 1, kMaxTilePixels);
  return static_cast<int>(Cover(extent.out_pixels(), fitting, kRowStep).size);
}

template <typename Real>
void PackFilters(const GradientBlocking& blocking, const void* weight, Real* filters, int threads) {
  ParallelFor(threads, blocking.all_passes(), [&](int64_t pass, int /*thread*/) {
    std::fill(filters + blocking.FiltersAt(pass), filters + blocking.FiltersAt(pass + 1), 0);
  });
  const int64_t taps = blocking.layer.taps();
  const SourceMatrix from{blocking.layer.weight_dtype(), static_cast<const std::byte*>(weight),
                          taps, 1};
  ForEachPiece(blocking, threads, [&](int64_t weight_at, int64_t filters_at, int64_t channels) {
    CopyMatrix(from.From(0, weight_at), TargetOf(filters + filters_at, 1, blocking.run_channels),
               channels, taps);
  });
  if (blocking.layer.master_weights) {
    RoundTo(blocking.layer.dtype, TargetOf(filters, 0, 1), blocking.filter_values(), threads);
  }
}

template <typename Real>
void UnpackFilters(const GradientBlocking& blocking, const Real* filters, void* weight,
                   int threads) {
  const int64_t taps = blocking.layer.taps();
  const TargetMatrix to{blocking.layer.weight_dtype(), static_cast<std::byte*>(weight), taps, 1};
  ForEachPiece(blocking, threads, [&](int64_t weight_at, int64_t filters_at, int64_t channels) {
    CopyMatrix(SourceOf(filters + filters_at, 1, blocking.run_channels), to.From(0, weight_at),
               channels, taps);
  });
}

template void PackFilters(const GradientBlocking&, const void*, float*, int);
template void PackFilters(const GradientBlocking&, const void*, double*, int);
template void UnpackFilters(const GradientBlocking&, const float*, void*, int);
template void UnpackFilters(const GradientBlocking&, const double*, void*, int);

}  // namespace deformd::conv::cpu

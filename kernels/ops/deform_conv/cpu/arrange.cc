#include "kernels/ops/deform_conv/cpu/arrange.h"

#include <algorithm>

namespace deformd::conv::cpu {
namespace {

// Fills the matrix of one pass and panel. It is zero where the two channels' groups differ.
template <typename Real>
void PackPanel(const Blocking& blocking, const SourceMatrix& weight, int64_t bundle, int64_t pass,
               int64_t panel, Real* matrix) {
  const Layer& layer = blocking.layer;
  const int64_t width = blocking.PanelWidth(panel);
  const int64_t run = blocking.run_channels;
  const int64_t first_out = bundle * blocking.bundle_out_channels() + panel * kPanelWidth;
  std::fill_n(matrix, blocking.depth() * width, 0);
  for (int64_t in_pass = 0; in_pass < blocking.pass_channels; ++in_pass) {
    const int64_t channel = (bundle * blocking.passes() + pass) * blocking.pass_channels + in_pass;
    const int64_t group = channel / layer.group_channels();
    const Interval outs{std::max(first_out, group * layer.group_out_channels()),
                        std::min(first_out + width, (group + 1) * layer.group_out_channels())};
    if (outs.size() <= 0) continue;
    Real* first_tap = matrix + (in_pass / run * run * layer.taps() + in_pass % run) * width;
    CopyMatrix(weight.From(outs.begin, channel % layer.group_channels() * layer.taps()),
               TargetOf(first_tap + outs.begin - first_out, 1, run * width), outs.size(),
               layer.taps());
  }
}

}  // namespace

template <typename Real>
void PackWeights(const Blocking& blocking, const void* weight, const void* bias, Real* packed,
                 int threads) {
  const Layer& layer = blocking.layer;
  const auto rows_of = [&](const void* tensor, int64_t length) {
    return SourceMatrix{layer.weight_dtype(), static_cast<const std::byte*>(tensor), length, 1};
  };
  const SourceMatrix filters = rows_of(weight, int64_t{layer.group_channels()} * layer.taps());
  const int64_t matrices = blocking.bundles * blocking.passes() * blocking.panels();
  ParallelFor(threads, matrices, [&](int64_t matrix, int /*thread*/) {
    const int64_t panel = matrix % blocking.panels();
    const int64_t pass = matrix / blocking.panels() % blocking.passes();
    const int64_t bundle = matrix / blocking.panels() / blocking.passes();
    PackPanel(blocking, filters, bundle, pass, panel,
              packed + blocking.WeightsAt(bundle, pass, panel));
  });

  Real* biases = packed + blocking.BiasAt(0, 0);
  std::fill(biases, packed + blocking.packed_elements(), 0);
  if (bias != nullptr) {
    CopyMatrix(rows_of(bias, blocking.bundle_out_channels()),
               TargetOf(biases, blocking.padded_width(), 1), blocking.bundles,
               blocking.bundle_out_channels());
  }
  if (layer.master_weights) {
    RoundTo(layer.dtype, TargetOf(packed, 0, 1), blocking.packed_elements(), threads);
  }
}

template <typename Real>
void StageBand(const Blocking& blocking, const Band& band, const SourceMatrix& input,
               Real* staged) {
  const BorderedPlane plane{band.extent.height, band.extent.width};
  const int64_t channels = blocking.run_channels;
  const Interval rows = band.rows();
  for (int64_t run = 0; run < blocking.runs(); ++run) {
    Real* pixels = staged + run * blocking.PlaneStride(band.extent);
    const auto at = [&](int64_t y, int64_t x) { return pixels + plane.At(y, x) * channels; };
    if (band.index == 0) {
      std::fill(pixels, at(0, -1), 0);
      std::fill(at(plane.height, -1), pixels + blocking.PlaneStride(band.extent), 0);
    }
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      std::fill_n(at(y, -1), channels, 0);
      std::fill_n(at(y, plane.width), channels, 0);
      if (plane.width == 0) continue;
      CopyMatrix(input.From(y * plane.width, run * channels), TargetOf(at(y, 0), channels, 1),
                 plane.width, channels);
    }
  }
}

void UnstageBand(const Blocking& blocking, const Band& band, const double* staged,
                 const TargetMatrix& output) {
  const BorderedPlane plane{band.extent.height, band.extent.width};
  if (plane.width == 0) return;
  const int64_t channels = blocking.run_channels;
  const Interval rows = band.rows();
  for (int64_t run = 0; run < blocking.runs(); ++run) {
    const double* pixels = staged + run * blocking.PlaneStride(band.extent);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      CopyMatrix(SourceOf(pixels + plane.At(y, 0) * channels, channels, 1),
                 output.From(y * plane.width, run * channels), plane.width, channels);
    }
  }
}

template void PackWeights(const Blocking&, const void*, const void*, float*, int);
template void PackWeights(const Blocking&, const void*, const void*, double*, int);
template void StageBand(const Blocking&, const Band&, const SourceMatrix&, float*);
template void StageBand(const Blocking&, const Band&, const SourceMatrix&, double*);

}  // namespace deformd::conv::cpu

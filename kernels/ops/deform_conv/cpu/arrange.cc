#include "kernels/ops/deform_conv/cpu/arrange.h"

#include <algorithm>

#include "kernels/ops/deform_conv/validate.h"
#include "kernels/runtime/parallel.h"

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

Image::Image(const Layer& layer, const Extent& extent, const Item& item, int64_t index)
    : extent(extent) {
  const auto view = [&]<typename Byte>(DType dtype, Byte* data, int64_t pixels, int64_t channels) {
    if (data != nullptr) data += index * pixels * channels * SizeOf(dtype);
    return layer.channels_last ? MatrixView<Byte>{dtype, data, channels, 1}
                               : MatrixView<Byte>{dtype, data, 1, pixels};
  };
  const auto bytes = [&](Input which) { return static_cast<const std::byte*>(item.inputs[which]); };
  const int64_t points = int64_t{layer.offset_groups} * layer.taps();
  input = view(layer.dtype, bytes(kInput), extent.pixels(), layer.channels);
  offset = view(layer.offset_dtype, bytes(kOffset), extent.out_pixels(), 2 * points);
  mask = view(layer.mask_dtype, bytes(kMask), extent.out_pixels(), points);
  output = view(layer.dtype, static_cast<std::byte*>(item.outputs[kOutput]), extent.out_pixels(),
                layer.out_channels);
}

template <typename Real>
void PackWeights(const Blocking& blocking, const Item& item, Real* packed, int threads) {
  const Layer& layer = blocking.layer;
  const auto rows_of = [&](Input which, int64_t length) {
    return SourceMatrix{layer.dtype, static_cast<const std::byte*>(item.inputs[which]), length, 1};
  };
  const SourceMatrix weight = rows_of(kWeight, int64_t{layer.group_channels()} * layer.taps());
  const int64_t matrices = blocking.bundles * blocking.passes() * blocking.panels();
  ParallelFor(threads, matrices, [&](int64_t matrix, int /*thread*/) {
    const int64_t panel = matrix % blocking.panels();
    const int64_t pass = matrix / blocking.panels() % blocking.passes();
    const int64_t bundle = matrix / blocking.panels() / blocking.passes();
    PackPanel(blocking, weight, bundle, pass, panel,
              packed + blocking.WeightsAt(bundle, pass, panel));
  });

  Real* biases = packed + blocking.BiasAt(0, 0);
  std::fill(biases, packed + blocking.packed_elements(), 0);
  if (!layer.has_bias) return;
  CopyMatrix(rows_of(kBias, blocking.bundle_out_channels()),
             TargetOf(biases, blocking.padded_width(), 1), blocking.bundles,
             blocking.bundle_out_channels());
}

template <typename Real>
void StageBand(const Blocking& blocking, const Image& image, int64_t band, int64_t bands,
               Real* staged) {
  const BorderedPlane plane{image.extent.height, image.extent.width};
  const int64_t channels = blocking.run_channels;
  const Interval rows = PieceOf(plane.height, bands, band);
  for (int64_t run = 0; run < blocking.runs(); ++run) {
    Real* pixels = staged + run * blocking.PlaneStride(image.extent);
    const auto at = [&](int64_t y, int64_t x) { return pixels + plane.At(y, x) * channels; };
    if (band == 0) {
      std::fill(pixels, at(0, -1), 0);
      std::fill(at(plane.height, -1), pixels + blocking.PlaneStride(image.extent), 0);
    }
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      std::fill_n(at(y, -1), channels, 0);
      std::fill_n(at(y, plane.width), channels, 0);
      if (plane.width == 0) continue;
      CopyMatrix(image.input.From(y * plane.width, run * channels), TargetOf(at(y, 0), channels, 1),
                 plane.width, channels);
    }
  }
}

template void PackWeights(const Blocking&, const Item&, float*, int);
template void PackWeights(const Blocking&, const Item&, double*, int);
template void StageBand(const Blocking&, const Image&, int64_t, int64_t, float*);
template void StageBand(const Blocking&, const Image&, int64_t, int64_t, double*);

}  // namespace deformd::conv::cpu

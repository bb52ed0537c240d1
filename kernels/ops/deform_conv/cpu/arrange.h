#pragma once

// Copies of the caller's tensors in the order and the type that the tiles read.

#include <cstdint>
#include <type_traits>

#include "kernels/ops/deform_conv/cpu/blocking.h"
#include "kernels/ops/deform_conv/cpu/matrix_copy.h"
#include "kernels/ops/deform_conv/cpu/tasks.h"

namespace deformd::conv::cpu {

// Staged images should still be in the last-level cache when they are sampled.
inline constexpr int64_t kStagedBytesPerThread = int64_t{2} << 20;

// One image of a request. It sees a tensor, or its gradient, as (pixels, channels) from a given
// pixel on, whichever the layout.
class Image {
 public:
  Image(const Layer& layer, const Extent& extent, int64_t index)
      : layer_(layer), extent_(extent), index_(index) {}

  auto Input(auto* tensor) const {
    return View(tensor, layer_.dtype, {0, extent_.pixels()}, layer_.channels);
  }
  auto Offset(auto* tensor, int64_t pixel) const {
    return View(tensor, layer_.offset_dtype, {pixel, extent_.out_pixels()}, 2 * points());
  }
  auto Mask(auto* tensor, int64_t pixel) const {
    return View(tensor, layer_.mask_dtype, {pixel, extent_.out_pixels()}, points());
  }
  auto Output(auto* tensor, int64_t pixel) const {
    return View(tensor, layer_.dtype, {pixel, extent_.out_pixels()}, layer_.out_channels);
  }

 private:
  int64_t points() const { return int64_t{layer_.offset_groups} * layer_.taps(); }

  template <typename Void,
            typename Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>>
  MatrixView<Byte> View(Void* tensor, DType dtype, Interval pixels, int64_t channels) const {
    if (tensor == nullptr) return {};
    Byte* data = static_cast<Byte*>(tensor) + index_ * pixels.end * channels * SizeOf(dtype);
    const auto whole = layer_.channels_last ? MatrixView<Byte>{dtype, data, channels, 1}
                                            : MatrixView<Byte>{dtype, data, 1, pixels.end};
    return whole.From(pixels.begin, 0);
  }

  const Layer& layer_;
  Extent extent_;
  int64_t index_;
};

// `bias` may be null.
template <typename Real>
void PackWeights(const Blocking& blocking, const void* weight, const void* bias, Real* packed,
                 int threads);

// One of the bands of rows that an image is cut into, to be copied by several threads.
struct Band {
  Extent extent;
  int64_t index;
  int64_t count;

  static int64_t CountFor(const Extent& extent, int64_t staged_bytes) {
    constexpr int64_t kBandBytes = int64_t{128} << 10;
    return std::clamp<int64_t>(staged_bytes / kBandBytes, 1, std::max(extent.height, 1));
  }

  Interval rows() const { return PieceOf(extent.height, count, index); }
};

// Writes a band of each run's BorderedPlane.
template <typename Real>
void StageBand(const Blocking& blocking, const Band& band, const SourceMatrix& input, Real* staged);

// The reverse, for planes of sums.
void UnstageBand(const Blocking& blocking, const Band& band, const double* staged,
                 const TargetMatrix& output);

}  // namespace deformd::conv::cpu

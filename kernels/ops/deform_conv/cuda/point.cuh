#pragma once

#include <cstdint>

#include "kernels/core/bilinear.h"
#include "kernels/ops/cuda/packed_math.cuh"
#include "kernels/ops/cuda/word.cuh"
#include "kernels/ops/deform_conv/cuda/patch.cuh"

namespace deformd::conv::gpu {

// A point's four corner weights, with the mask folded in, packed as tightly as registers allow.
template <typename T>
class CornerWeights {
 public:
  CornerWeights() = default;
  __device__ __forceinline__ explicit CornerWeights(const Wide<T> (&weights)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i += kPerUnit) units_[i / kPerUnit] = PackFrom<T>(&weights[i]);
  }

  __device__ __forceinline__ Packed<T> operator[](int corner) const {
    return Spread(units_[corner / kPerUnit], corner % kPerUnit);
  }

  __device__ __forceinline__ bool AllZero() const {
    bool zero = true;
#pragma unroll
    for (const Packed<T>& unit : units_) zero &= unit == Packed<T>{};
    return zero;
  }

 private:
  static constexpr int kPerUnit = sizeof(T) == 2 ? 2 : 1;

  Packed<T> units_[4 / kPerUnit];
};

// One entry of the sampling table: all that the channels of an offset group need of a point.
template <typename T>
struct alignas(kVectorBytes) Point {
  static constexpr uint32_t kFlag = 1U << 31;

  uint32_t top;     // The upper left corner's pixel; flagged if the right corners are the next.
  uint32_t bottom;  // The lower left corner's pixel; flagged if the point is dead.
  CornerWeights<T> weights;
};

// Where a point fell.
template <typename T>
struct Landing {
  __device__ __forceinline__ bool live() const { return Both(y.live(), x.live()); }
  __device__ __forceinline__ bool touches() const { return Both(y.touches(), x.touches()); }

  // With no branch.
  static __device__ __forceinline__ bool Both(bool first, bool second) { return first & second; }

  ZeroPadded<Wide<T>> y;
  ZeroPadded<Wide<T>> x;
  Wide<T> mask;
};

// Computes the points of one output pixel. They are numbered through offset groups and taps.
template <typename T>
class PointReader {
 public:
  // Offsets and masks as they are in memory, since converting one would wait for its load.
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  struct Raw {
    Bits dy = 0;
    Bits dx = 0;
    Bits mask = BitCast<Bits>(Wide<T>{1});
  };

  __device__ __forceinline__ PointReader(const LayerParams& params, const Piece& piece,
                                         const Pixel& pixel)
      : params_(params),
        piece_(piece),
        y_(params.layer.rows.Base(pixel.y, 0)),
        x_(params.layer.columns.Base(pixel.x, 0)),
        first_pixel_(pixel.image * piece.extent.pixels()),
        offset_(FirstOf(piece.offset, params.offset_channels, params.offset_bytes, pixel)),
        mask_(FirstOf(piece.mask, params.mask_channels, params.mask_bytes, pixel)) {}

  template <int kCount>
  __device__ __forceinline__ void Load(const uint32_t (&points)[kCount], Raw (&raw)[kCount]) const {
    WithElement(params_.offset_bytes, [&]<typename Element>(Element) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        raw[i].dy = __ldg(At<Element>(offset_, 2 * points[i]));
        raw[i].dx = __ldg(At<Element>(offset_, 2 * points[i] + 1));
      }
    });
    WithElement(params_.mask_bytes, [&]<typename Element>(Element) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) raw[i].mask = __ldg(At<Element>(mask_, points[i]));
    });
  }

  __device__ __forceinline__ Landing<T> Land(const Raw& raw, int32_t tap) const {
    const Layer& layer = params_.layer;
    const Divisor32& kernel_width = params_.blocking.kernel_width;
    return {{y_ + tap / kernel_width * layer.rows.dilation, Decode(raw.dy, params_.offset_bytes),
             piece_.extent.height},
            {x_ + tap % kernel_width * layer.columns.dilation, Decode(raw.dx, params_.offset_bytes),
             piece_.extent.width},
            Decode(raw.mask, params_.mask_bytes)};
  }

  // With `at_boundary`, a point at exactly -1 has corners too, though with no weight.
  __device__ __forceinline__ Point<T> Resolve(const Raw& raw, int32_t tap,
                                              bool at_boundary = false) const {
    const Landing<T> landing = Land(raw, tap);
    const AxisSample<Wide<T>> y = landing.y.Sample();
    const AxisSample<Wide<T>> x = landing.x.Sample();
    const int32_t width = piece_.extent.width;
    const Wide<T> mask = landing.live() ? landing.mask : 0;
    const bool read = at_boundary ? landing.touches() : landing.live();
    const Wide<T> upper = y.low_weight * mask;
    const Wide<T> lower = y.high_weight * mask;
    const uint32_t left = first_pixel_ + x.low;
    const uint32_t top = left + y.low * static_cast<uint32_t>(width);
    const uint32_t bottom = left + y.high * static_cast<uint32_t>(width);
    return {read ? top + (x.high - x.low) * Point<T>::kFlag : 0, read ? bottom : Point<T>::kFlag,
            CornerWeights<T>({upper * x.low_weight, upper * x.high_weight, lower * x.low_weight,
                              lower * x.high_weight})};
  }

 private:
  __device__ __forceinline__ const std::byte* FirstOf(const void* map, int32_t channels, int bytes,
                                                      const Pixel& pixel) const {
    return Opaque(static_cast<const std::byte*>(map) +
                  FirstChannel(piece_, channels, piece_.geometry_stride, pixel) *
                      static_cast<uint32_t>(bytes));
  }

  template <typename Visit>
  static __device__ __forceinline__ void WithElement(int bytes, const Visit& visit) {
    if (sizeof(T) == 2 && bytes == 2) {
      visit(uint16_t());
    } else if (bytes != 0) {
      visit(Bits());
    }
  }

  template <typename Element>
  __device__ __forceinline__ const Element* At(const std::byte* first, uint32_t channel) const {
    const uint32_t bytes = channel * sizeof(Element);
    return reinterpret_cast<const Element*>(first + uint64_t{bytes} * piece_.geometry_stride);
  }

  static __device__ __forceinline__ Wide<T> Decode(Bits bits, int bytes) {
    if constexpr (sizeof(T) == 2) {
      if (bytes == 2) return Widen(BitCast<T>(static_cast<uint16_t>(bits)));
    }
    return BitCast<Wide<T>>(bits);
  }

  const LayerParams& params_;
  const Piece& piece_;
  int32_t y_;
  int32_t x_;
  uint32_t first_pixel_;
  const std::byte* offset_;
  const std::byte* mask_;
};

}  // namespace deformd::conv::gpu

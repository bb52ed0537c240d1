#include "kernels/ops/deform_conv/cpu/sampling.h"

#include <algorithm>

#include <hwy/cache_control.h>

#include "kernels/core/bilinear.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/deform_conv/cpu/sampling.cc"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once for each target.
#include <hwy/highway.h>
// It must follow highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace deformd::conv::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
struct AxisSamples {
  hn::Vec<hn::RebindToSigned<D>> low;
  hn::Vec<D> low_weight;
  hn::Vec<D> high_weight;
  hn::Mask<D> live;
  hn::Mask<D> live_or_boundary;  // With the points at exactly -1.
};

// ZeroPadded for a vector of points. The border takes the place of its cases at the edges.
template <class D>
HWY_INLINE AxisSamples<D> SampleAxis(D d, hn::Vec<hn::RebindToSigned<D>> base, hn::Vec<D> offset,
                                     int64_t size) {
  const hn::RebindToSigned<D> ints;
  const auto near = hn::Le(hn::Abs(offset), hn::Set(d, 2 * kMaxAxisSize));
  const auto whole = hn::Floor(hn::IfThenElseZero(near, offset));
  const auto low = hn::Add(base, hn::ConvertInRangeTo(ints, whole));
  const auto high_weight = hn::Sub(offset, whole);
  const auto on_integer = hn::Eq(high_weight, hn::Zero(d));
  const auto one = hn::Set(d, 1);
  const auto low_weight = hn::IfThenElse(on_integer, one, hn::Sub(hn::Add(whole, one), offset));
  const auto before = hn::Set(ints, -1);
  const auto inside =
      hn::And(hn::Ge(low, before), hn::Lt(low, hn::Set(ints, size > 0 ? size : -1)));
  const auto reached = hn::And(near, hn::RebindMask(d, inside));
  const auto boundary = hn::And(on_integer, hn::RebindMask(d, hn::Eq(low, before)));
  return {low, low_weight, high_weight, hn::AndNot(boundary, reached), reached};
}

template <typename Real>
void FillTable(const Layer& layer, BorderedPlane plane, SamplingTable<Real> table, int pixels) {
  const hn::CappedTag<Real, kMaxLanes> d;
  const hn::RebindToSigned<decltype(d)> ints;
  const int64_t stride = table.stride;
  const auto dead = hn::Set(ints, plane.dead_point());
  for (int64_t tap = 0; tap < layer.taps(); ++tap) {
    const auto tap_y = hn::Set(ints, tap / layer.columns.size * layer.rows.dilation);
    const auto tap_x = hn::Set(ints, tap % layer.columns.size * layer.columns.dilation);
    for (int pixel = 0; pixel < pixels; pixel += hn::Lanes(d)) {
      const Real* offsets = table.offsets + 2 * tap * stride + pixel;
      const auto y = SampleAxis(d, hn::Add(hn::Load(ints, table.origins + pixel), tap_y),
                                hn::Load(d, offsets), plane.height);
      const auto x = SampleAxis(d, hn::Add(hn::Load(ints, table.origins + stride + pixel), tap_x),
                                hn::Load(d, offsets + stride), plane.width);
      const auto live = hn::And(y.live, x.live);

      const auto corner = hn::MulAdd(y.low, hn::Set(ints, plane.row_pixels()),
                                     hn::Add(x.low, hn::Set(ints, plane.At(0, 0))));
      hn::Store(hn::IfThenElse(hn::RebindMask(ints, live), corner, dead), ints,
                table.corners + tap * stride + pixel);

      const auto mask =
          layer.has_mask ? hn::Load(d, table.masks + tap * stride + pixel) : hn::Set(d, 1);
      const auto top = hn::Mul(y.low_weight, mask);
      const auto bottom = hn::Mul(y.high_weight, mask);
      Real* weights = table.weights + 4 * tap * stride + pixel;
      hn::Store(hn::MaskedMul(live, top, x.low_weight), d, weights);
      hn::Store(hn::MaskedMul(live, top, x.high_weight), d, weights + stride);
      hn::Store(hn::MaskedMul(live, bottom, x.low_weight), d, weights + 2 * stride);
      hn::Store(hn::MaskedMul(live, bottom, x.high_weight), d, weights + 3 * stride);

      const SlopeTable<Real>& slopes = table.slopes;
      if (slopes.corners == nullptr) continue;
      const auto sloped =
          slopes.boundary_slope ? hn::And(y.live_or_boundary, x.live_or_boundary) : live;
      hn::Store(hn::IfThenElse(hn::RebindMask(ints, sloped), corner, dead), ints,
                slopes.corners + tap * stride + pixel);
      weights = slopes.weights + 4 * tap * stride + pixel;
      hn::Store(y.low_weight, d, weights);
      hn::Store(y.high_weight, d, weights + stride);
      hn::Store(x.low_weight, d, weights + 2 * stride);
      hn::Store(x.high_weight, d, weights + 3 * stride);
    }
  }
}

// A point's last vector may run over its channels: the next point overwrites the excess.
// kChannels is the number of channels, or 0 for any.
template <int kChannels, int kLanes, typename Real>
void BlendPoints(SamplingTable<Real> table, Gather<Real> gather) {
  const hn::CappedTag<Real, kLanes> d;
  const int64_t channels = kChannels > 0 ? kChannels : gather.channels;
  const int64_t down = gather.plane.row_pixels() * channels;
  const auto corner = [&](int64_t tap, int pixel) {
    return gather.input +
           static_cast<uint32_t>(table.corners[tap * table.stride + pixel]) * channels;
  };
  for (int pixel = 0; pixel < gather.pixels; ++pixel) {
    const int coming_pixel = std::min(pixel + kPrefetchPixels, gather.pixels - 1);
    Real* column = gather.columns + pixel * gather.column_stride;
    for (int64_t tap = 0; tap < gather.taps; ++tap, column += channels) {
      const Real* coming = corner(tap, coming_pixel);
      for (int64_t at = 0; at < 2 * channels; at += 64 / sizeof(Real)) {
        hwy::Prefetch(coming + at);
        hwy::Prefetch(coming + down + at);
      }
      const Real* top = corner(tap, pixel);
      const Real* weights = table.weights + 4 * tap * table.stride + pixel;
      const auto top_left = hn::Set(d, weights[0]);
      const auto top_right = hn::Set(d, weights[table.stride]);
      const auto bottom_left = hn::Set(d, weights[2 * table.stride]);
      const auto bottom_right = hn::Set(d, weights[3 * table.stride]);
      for (int64_t at = 0; at < channels; at += hn::Lanes(d)) {
        auto sum = hn::Mul(top_left, hn::LoadU(d, top + at));
        sum = hn::MulAdd(top_right, hn::LoadU(d, top + channels + at), sum);
        sum = hn::MulAdd(bottom_left, hn::LoadU(d, top + down + at), sum);
        sum = hn::MulAdd(bottom_right, hn::LoadU(d, top + down + channels + at), sum);
        hn::StoreU(sum, d, column + at);
      }
    }
  }
}

template <typename Real>
void SampleColumns(const SamplingTable<Real>& table, const Gather<Real>& gather) {
  auto* blend = BlendPoints<0, kMaxLanes, Real>;
  if (gather.channels < 8) blend = BlendPoints<0, 8, Real>;
  if (gather.channels <= 4) blend = BlendPoints<0, 4, Real>;
  if (gather.channels == 8) blend = BlendPoints<8, 8, Real>;
  if (gather.channels == 16) blend = BlendPoints<16, kMaxLanes, Real>;
  if (gather.channels == 64) blend = BlendPoints<64, kMaxLanes, Real>;
  blend(table, gather);
}

template <int kLanes, typename Real>
void CopyPoints(SamplingTable<Real> table, Gather<Real> gather) {
  const hn::CappedTag<Real, kLanes> d;
  for (int pixel = 0; pixel < gather.pixels; ++pixel) {
    Real* column = gather.columns + pixel * gather.column_stride;
    for (int64_t tap = 0; tap < gather.taps; ++tap, column += gather.channels) {
      const auto corner = static_cast<uint32_t>(table.corners[tap * table.stride + pixel]);
      for (int64_t at = 0; at < gather.channels; at += hn::Lanes(d)) {
        hn::StoreU(hn::LoadU(d, gather.input + corner * gather.channels + at), d, column + at);
      }
    }
  }
}

template <typename Real>
void CopyColumns(const SamplingTable<Real>& table, const Gather<Real>& gather) {
  gather.channels <= 8 ? CopyPoints<8>(table, gather) : CopyPoints<kMaxLanes>(table, gather);
}

template <typename Real>
void ScaledSigmoid(Real* values, int64_t count, Real scale) {
  const hn::CappedTag<Real, kMaxLanes> d;
  const auto one = hn::Set(d, 1);
  for (int64_t at = 0; at < count; at += hn::Lanes(d)) {
    const auto logit = hn::Load(d, values + at);
    // Exp takes any negative number, but neither large positive ones nor NaN.
    const auto small = hn::Exp(d, hn::Neg(hn::Abs(logit)));
    const auto sigmoid =
        hn::Div(hn::IfThenElse(hn::IsNegative(logit), small, one), hn::Add(one, small));
    hn::Store(hn::IfThenElse(hn::IsNaN(logit), logit, hn::Mul(sigmoid, hn::Set(d, scale))), d,
              values + at);
  }
}

}  // namespace
}  // namespace deformd::conv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace deformd::conv::cpu {

template <typename Real>
void FillTable(const Layer& layer, BorderedPlane plane, const SamplingTable<Real>& table,
               int pixels) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(FillTable<Real>)(layer, plane, table, pixels);
}

template <typename Real>
void SampleColumns(const SamplingTable<Real>& table, const Gather<Real>& gather) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(SampleColumns<Real>)(table, gather);
}

template <typename Real>
void CopyColumns(const SamplingTable<Real>& table, const Gather<Real>& gather) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(CopyColumns<Real>)(table, gather);
}

template <typename Real>
void ScaledSigmoid(Real* values, int64_t count, Real scale) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(ScaledSigmoid<Real>)(values, count, scale);
}

template void FillTable(const Layer&, BorderedPlane, const SamplingTable<float>&, int);
template void FillTable(const Layer&, BorderedPlane, const SamplingTable<double>&, int);
template void SampleColumns(const SamplingTable<float>&, const Gather<float>&);
template void SampleColumns(const SamplingTable<double>&, const Gather<double>&);
template void CopyColumns(const SamplingTable<float>&, const Gather<float>&);
template void CopyColumns(const SamplingTable<double>&, const Gather<double>&);
template void ScaledSigmoid(float*, int64_t, float);
template void ScaledSigmoid(double*, int64_t, double);

}  // namespace deformd::conv::cpu
#endif

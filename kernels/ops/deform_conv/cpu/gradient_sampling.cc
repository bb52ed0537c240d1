#include "kernels/ops/deform_conv/cpu/gradient_sampling.h"

#include <algorithm>

#include <hwy/cache_control.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/deform_conv/cpu/gradient_sampling.cc"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace deformd::conv::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The lanes past a point's last channel belong to another pixel, which may hold Inf.
template <class D>
HWY_INLINE hn::Vec<D> LoadUpTo(D d, const hn::TFromD<D>* from, int64_t count) {
  return count >= hn::Lanes(d) ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

// One point's derivatives, before its mask.
template <typename Real>
struct PointSlopes {
  Real down = 0;
  Real across = 0;
  Real blend = 0;
};

template <typename Real>
struct Corners {
  const Real* top;
  const Real* bottom;
  int64_t channels;
};

// Subtracts the corners before summing over channels, which keeps slopes accurate on smooth maps.
template <class D, typename Real>
HWY_INLINE PointSlopes<Real> SlopesOfPoint(D d, Corners<Real> corners, const Real* gradients,
                                           const Real* weights, int64_t stride) {
  const auto top = hn::Set(d, weights[0]);
  const auto bottom = hn::Set(d, weights[stride]);
  const auto left = hn::Set(d, weights[2 * stride]);
  const auto right = hn::Set(d, weights[3 * stride]);
  auto down = hn::Zero(d);
  auto across = hn::Zero(d);
  auto blend = hn::Zero(d);
  for (int64_t at = 0; at < corners.channels; at += hn::Lanes(d)) {
    const int64_t count = corners.channels - at;
    const auto gradient = LoadUpTo(d, gradients + at, count);
    const auto top_left = LoadUpTo(d, corners.top + at, count);
    const auto top_right = LoadUpTo(d, corners.top + corners.channels + at, count);
    const auto bottom_left = LoadUpTo(d, corners.bottom + at, count);
    const auto bottom_right = LoadUpTo(d, corners.bottom + corners.channels + at, count);
    const auto mix = [](auto a, auto x, auto b, auto y)
                         HWY_ATTR { return hn::MulAdd(a, x, hn::Mul(b, y)); };
    down = hn::MulAdd(
        gradient,
        mix(left, hn::Sub(bottom_left, top_left), right, hn::Sub(bottom_right, top_right)), down);
    across = hn::MulAdd(
        gradient,
        mix(top, hn::Sub(top_right, top_left), bottom, hn::Sub(bottom_right, bottom_left)), across);
    blend = hn::MulAdd(gradient,
                       mix(top, mix(left, top_left, right, top_right), bottom,
                           mix(left, bottom_left, right, bottom_right)),
                       blend);
  }
  return {hn::ReduceSum(d, down), hn::ReduceSum(d, across), hn::ReduceSum(d, blend)};
}

// kChannels is the number of channels, or 0 for any.
template <int kChannels, int kLanes, typename Real>
void SlopesOfPoints(SamplingTable<Real> table, ColumnGradients<Real> gradients, const Real* input,
                    Real* slopes) {
  const hn::CappedTag<Real, kLanes> d;
  const int64_t channels = kChannels > 0 ? kChannels : gradients.channels;
  const int64_t down = gradients.plane.row_pixels() * channels;
  const int64_t dead = gradients.plane.dead_point();
  const int64_t stride = table.stride;
  Real* mask_slopes = slopes + 2 * stride * gradients.taps;
  for (int pixel = 0; pixel < gradients.pixels; ++pixel) {
    const Real* values = gradients.values + pixel * gradients.stride;
    for (int64_t tap = 0; tap < gradients.taps; ++tap, values += channels) {
      const int64_t point = tap * stride + pixel;
      PointSlopes<Real> result;
      if (const auto corner = static_cast<uint32_t>(table.slopes.corners[point]); corner != dead) {
        const Real* top = input + corner * channels;
        result = SlopesOfPoint(d, Corners<Real>{top, top + down, channels}, values,
                               table.slopes.weights + 4 * tap * stride + pixel, stride);
        const Real mask = table.slopes.has_mask ? table.masks[point] : 1;
        result.down *= mask;
        result.across *= mask;
      }
      slopes[2 * tap * stride + pixel] = result.down;
      slopes[(2 * tap + 1) * stride + pixel] = result.across;
      mask_slopes[point] = table.corners[point] != dead ? result.blend : 0;
    }
  }
}

template <typename Real>
void SampleSlopes(const SamplingTable<Real>& table, const ColumnGradients<Real>& gradients,
                  const Real* input, Real* slopes) {
  auto* sample = SlopesOfPoints<0, kMaxLanes, Real>;
  if (gradients.channels <= 4) sample = SlopesOfPoints<0, 4, Real>;
  if (gradients.channels == 8) sample = SlopesOfPoints<8, 8, Real>;
  if (gradients.channels == 16) sample = SlopesOfPoints<16, kMaxLanes, Real>;
  if (gradients.channels == 64) sample = SlopesOfPoints<64, kMaxLanes, Real>;
  sample(table, gradients, input, slopes);
}

template <class D, typename Real>
HWY_INLINE hn::Vec<D> LoadWidened(D d, const Real* from) {
  if constexpr (std::is_same_v<Real, double>) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Real, D>(), from));
  }
}

template <class D>
HWY_INLINE void AddScaled(D d, hn::Vec<D> weight, hn::Vec<D> values, double* sums, int64_t count) {
  const auto added = hn::MulAdd(weight, values, LoadUpTo(d, sums, count));
  count >= hn::Lanes(d) ? hn::StoreU(added, d, sums) : hn::StoreN(added, d, sums, count);
}

// kCount is the number of channels to add, or 0 for any.
template <int kCount, int kLanes, typename Real>
void ScatterPoints(SamplingTable<Real> table, ColumnGradients<Real> gradients, int64_t any_count,
                   double* sums) {
  const hn::CappedTag<double, kLanes> d;
  const int64_t count = kCount > 0 ? kCount : any_count;
  const int64_t right = gradients.channels;
  const int64_t down = gradients.plane.row_pixels() * right;
  const int64_t dead = gradients.plane.dead_point();
  for (int pixel = 0; pixel < gradients.pixels; ++pixel) {
    const Real* values = gradients.values + pixel * gradients.stride;
    const int coming_pixel = std::min(pixel + kPrefetchPixels, gradients.pixels - 1);
    for (int64_t tap = 0; tap < gradients.taps; ++tap, values += gradients.channels) {
      const LaneInt<Real>* corners = table.corners + tap * table.stride;
      const double* coming = sums + static_cast<uint32_t>(corners[coming_pixel]) * right;
      for (int64_t at = 0; at < count; at += 64 / sizeof(double)) {
        for (int64_t step : {int64_t{0}, right, down, down + right})
          hwy::Prefetch(coming + step + at);
      }
      const auto corner = static_cast<uint32_t>(corners[pixel]);
      if (corner == dead) continue;
      double* top = sums + corner * right;
      const Real* weights = table.weights + 4 * tap * table.stride + pixel;
      const auto top_left = hn::Set(d, weights[0]);
      const auto top_right = hn::Set(d, weights[table.stride]);
      const auto bottom_left = hn::Set(d, weights[2 * table.stride]);
      const auto bottom_right = hn::Set(d, weights[3 * table.stride]);
      for (int64_t at = 0; at < count; at += hn::Lanes(d)) {
        const auto gradient = LoadWidened(d, values + at);
        AddScaled(d, top_left, gradient, top + at, count - at);
        AddScaled(d, top_right, gradient, top + right + at, count - at);
        AddScaled(d, bottom_left, gradient, top + down + at, count - at);
        AddScaled(d, bottom_right, gradient, top + down + right + at, count - at);
      }
    }
  }
}

template <typename Real>
void ScatterColumns(const SamplingTable<Real>& table, const ColumnGradients<Real>& gradients,
                    int64_t count, double* sums) {
  auto* scatter = ScatterPoints<0, 8, Real>;
  if (count <= 4) scatter = ScatterPoints<0, 4, Real>;
  if (count == 8) scatter = ScatterPoints<8, 8, Real>;
  if (count == 16) scatter = ScatterPoints<16, 8, Real>;
  if (count == 64) scatter = ScatterPoints<64, 8, Real>;
  scatter(table, gradients, count, sums);
}

}  // namespace
}  // namespace deformd::conv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace deformd::conv::cpu {

template <typename Real>
void SampleSlopes(const SamplingTable<Real>& table, const ColumnGradients<Real>& gradients,
                  const Real* input, Real* slopes) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(SampleSlopes<Real>)(table, gradients, input, slopes);
}

template <typename Real>
void ScatterColumns(const SamplingTable<Real>& table, const ColumnGradients<Real>& gradients,
                    int64_t count, double* sums) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(ScatterColumns<Real>)(table, gradients, count, sums);
}

template void SampleSlopes(const SamplingTable<float>&, const ColumnGradients<float>&, const float*,
                           float*);
template void SampleSlopes(const SamplingTable<double>&, const ColumnGradients<double>&,
                           const double*, double*);
template void ScatterColumns(const SamplingTable<float>&, const ColumnGradients<float>&, int64_t,
                             double*);
template void ScatterColumns(const SamplingTable<double>&, const ColumnGradients<double>&, int64_t,
                             double*);

}  // namespace deformd::conv::cpu
#endif

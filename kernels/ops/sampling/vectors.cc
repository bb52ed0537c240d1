#include "kernels/ops/sampling/vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/sampling/vectors.cc"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace deformd::sampling::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kBlockChannels>;
constexpr int kLanes = hn::MaxLanes(Tag());
constexpr int kLineVectors = kBlockChannels / kLanes;

HWY_INLINE int64_t LineOf(int32_t pixel) { return int64_t{pixel} * kBlockChannels; }

HWY_INLINE void TransposeFourByFour(const float* from, int64_t from_stride, float* to,
                                    int64_t to_stride) {
  const hn::Full128<float> d;
  hn::Vec<decltype(d)> rows[4];
  for (int row = 0; row < 4; ++row) rows[row] = hn::LoadU(d, from + row * from_stride);
  const auto upper_left = hn::InterleaveLower(d, rows[0], rows[1]);
  const auto lower_left = hn::InterleaveLower(d, rows[2], rows[3]);
  const auto upper_right = hn::InterleaveUpper(d, rows[0], rows[1]);
  const auto lower_right = hn::InterleaveUpper(d, rows[2], rows[3]);
  hn::StoreU(hn::ConcatLowerLower(d, lower_left, upper_left), d, to);
  hn::StoreU(hn::ConcatUpperUpper(d, lower_left, upper_left), d, to + to_stride);
  hn::StoreU(hn::ConcatLowerLower(d, lower_right, upper_right), d, to + 2 * to_stride);
  hn::StoreU(hn::ConcatUpperUpper(d, lower_right, upper_right), d, to + 3 * to_stride);
}

void Transpose(const float* from, int64_t from_stride, int rows, int columns, float* to,
               int64_t to_stride) {
  const int whole_rows = rows / 4 * 4;
  const int whole_columns = columns / 4 * 4;
  for (int column = 0; column < whole_columns; column += 4) {
    for (int row = 0; row < whole_rows; row += 4) {
      TransposeFourByFour(from + row * from_stride + column, from_stride,
                          to + column * to_stride + row, to_stride);
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (int column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

template <typename From, typename To>
HWY_INLINE void ConvertRow(const From* from, int count, To* to) {
  const hn::Rebind<From, Tag> in;
  const hn::Rebind<To, Tag> out;
  const auto convert = [&](auto values) HWY_ATTR {
    if constexpr (std::is_same_v<From, To>) {
      return values;
    } else if constexpr (std::is_same_v<To, float>) {
      return hn::PromoteTo(out, values);
    } else {
      return hn::DemoteTo(out, values);
    }
  };
  int at = 0;
  for (; at + kLanes <= count; at += kLanes)
    hn::StoreU(convert(hn::LoadU(in, from + at)), out, to + at);
  if (at < count)
    hn::StoreN(convert(hn::LoadN(in, from + at, count - at)), out, to + at, count - at);
}

void WidenRow(DType dtype, const void* from, int count, float* to) {
  VisitFloat32OrHalf(dtype, [&]<typename T>(std::type_identity<T>) {
    ConvertRow(static_cast<const T*>(from), count, to);
  });
}

void NarrowRow(DType dtype, const float* from, int count, void* to) {
  VisitFloat32OrHalf(dtype, [&]<typename T>(std::type_identity<T>) {
    ConvertRow(from, count, static_cast<T*>(to));
  });
}

void GatherLines(const BlockRun& blocks, std::span<const WeightedPixel> pixels, float* lines) {
  const Tag d;
  for (int block = 0; block < blocks.count; ++block, lines += kBlockChannels) {
    hn::Vec<Tag> sums[kLineVectors];
    for (auto& sum : sums) sum = hn::Zero(d);
    for (const auto [pixel, weight] : pixels) {
      const float* line = blocks.first + block * blocks.stride + LineOf(pixel);
      for (int64_t part = 0; part < kLineVectors; ++part) {
        sums[part] = hn::MulAdd(hn::Set(d, weight), hn::Load(d, line + part * kLanes), sums[part]);
      }
    }
    for (int64_t part = 0; part < kLineVectors; ++part) {
      float* total = lines + part * kLanes;
      hn::StoreU(hn::Add(hn::LoadU(d, total), sums[part]), d, total);
    }
  }
}

void ScatterLines(const BlockRun& blocks, std::span<const WeightedPixel> pixels,
                  const float* lines) {
  const Tag d;
  for (int block = 0; block < blocks.count; ++block, lines += kBlockChannels) {
    float* map = blocks.first + block * blocks.stride;
    for (const auto [pixel, weight] : pixels) {
      for (int channel = 0; channel < kBlockChannels; channel += kLanes) {
        float* sum = map + LineOf(pixel) + channel;
        hn::Store(hn::MulAdd(hn::Set(d, weight), hn::LoadU(d, lines + channel), hn::Load(d, sum)),
                  d, sum);
      }
    }
  }
}

float DotLines(const BlockRun& blocks, int32_t pixel, const float* lines) {
  const Tag d;
  auto sum = hn::Zero(d);
  for (int block = 0; block < blocks.count; ++block, lines += kBlockChannels) {
    const float* line = blocks.first + block * blocks.stride + LineOf(pixel);
    for (int channel = 0; channel < kBlockChannels; channel += kLanes) {
      sum = hn::MulAdd(hn::Load(d, line + channel), hn::LoadU(d, lines + channel), sum);
    }
  }
  return hn::ReduceSum(d, sum);
}

HWY_INLINE hn::Vec<Tag> Blend(hn::Vec<Tag> low, hn::Vec<Tag> high, float high_weight) {
  const Tag d;
  return hn::MulAdd(hn::Set(d, high_weight), high, hn::Mul(hn::Set(d, 1 - high_weight), low));
}

void KeepLargest(const float* block, PixelPair across, std::span<const PixelPair> points,
                 int32_t first_number, float* largest, int32_t* argmax) {
  const Tag d;
  const hn::RebindToSigned<Tag> ints;
  for (int channel = 0; channel < kBlockChannels; channel += kLanes) {
    const float* near = block + LineOf(across.low) + channel;
    const float* far = block + LineOf(across.high) + channel;
    auto best = hn::LoadU(d, largest + channel);
    auto winner = hn::LoadU(ints, argmax + channel);
    int32_t number = first_number;
    for (const auto [low, high, high_weight] : points) {
      auto value = hn::Zero(d);
      if (low >= 0) {
        const auto first = Blend(hn::Load(d, near + LineOf(low)), hn::Load(d, far + LineOf(low)),
                                 across.high_weight);
        const auto second = Blend(hn::Load(d, near + LineOf(high)), hn::Load(d, far + LineOf(high)),
                                  across.high_weight);
        value = hn::IfThenElse(hn::Eq(first, second), first, Blend(first, second, high_weight));
      }
      const auto wins = number == 0 ? hn::FirstN(d, kLanes) : hn::Gt(value, best);
      best = hn::IfThenElse(wins, value, best);
      winner = hn::IfThenElse(hn::RebindMask(ints, wins), hn::Set(ints, number++), winner);
    }
    hn::StoreU(best, d, largest + channel);
    hn::StoreU(winner, ints, argmax + channel);
  }
}

}  // namespace
}  // namespace deformd::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace deformd::sampling {

HWY_EXPORT(Transpose);
HWY_EXPORT(GatherLines);
HWY_EXPORT(ScatterLines);
HWY_EXPORT(DotLines);
HWY_EXPORT(KeepLargest);
HWY_EXPORT(WidenRow);
HWY_EXPORT(NarrowRow);

void WidenRow(DType dtype, const void* from, int count, float* to) {
  HWY_DYNAMIC_DISPATCH(WidenRow)(dtype, from, count, to);
}

void NarrowRow(DType dtype, const float* from, int count, void* to) {
  HWY_DYNAMIC_DISPATCH(NarrowRow)(dtype, from, count, to);
}

float DotLines(const BlockRun& blocks, int32_t pixel, const float* lines) {
  return HWY_DYNAMIC_DISPATCH(DotLines)(blocks, pixel, lines);
}

void Transpose(const float* from, int64_t from_stride, int rows, int columns, float* to,
               int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(Transpose)(from, from_stride, rows, columns, to, to_stride);
}

void GatherLines(const BlockRun& blocks, std::span<const WeightedPixel> pixels, float* lines) {
  HWY_DYNAMIC_DISPATCH(GatherLines)(blocks, pixels, lines);
}

void ScatterLines(const BlockRun& blocks, std::span<const WeightedPixel> pixels,
                  const float* lines) {
  HWY_DYNAMIC_DISPATCH(ScatterLines)(blocks, pixels, lines);
}

void KeepLargest(const float* block, PixelPair across, std::span<const PixelPair> points,
                 int32_t first_number, float* largest, int32_t* argmax) {
  HWY_DYNAMIC_DISPATCH(KeepLargest)(block, across, points, first_number, largest, argmax);
}

}  // namespace deformd::sampling
#endif

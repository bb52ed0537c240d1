#include "kernels/ops/deform_conv/cpu/matrix_copy.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/core/portable.h"
#include "kernels/runtime/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/deform_conv/cpu/matrix_copy.cc"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace deformd::conv::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class D, typename From>
HWY_INLINE hn::Vec<D> LoadAs(D d, const From* from, int64_t count) {
  const hn::Rebind<From, D> stored;
  const auto values = count >= hn::Lanes(d) ? hn::LoadU(stored, from) : LoadN(stored, from, count);
  if constexpr (std::is_same_v<From, hn::TFromD<D>>) {
    return values;
  } else {
    return hn::PromoteTo(d, values);
  }
}

template <class D, HWY_IF_F32_D(D)>
HWY_INLINE hn::Vec<D> LoadAs(D d, const double* from, int64_t count) {
  const hn::Half<D> half;
  const hn::Rebind<double, decltype(half)> wide;
  const int64_t lower = std::min<int64_t>(count, hn::Lanes(half));
  return hn::Combine(d, hn::DemoteTo(half, LoadAs(wide, from + lower, count - lower)),
                     hn::DemoteTo(half, LoadAs(wide, from, lower)));
}

template <class D, typename To>
HWY_INLINE void StoreAs(D d, hn::Vec<D> values, To* to, int64_t count) {
  if constexpr (!std::is_same_v<To, hn::TFromD<D>>) {
    const hn::Rebind<To, D> stored;
    StoreAs(stored, hn::DemoteTo(stored, values), to, count);
  } else if (count >= hn::Lanes(d)) {
    hn::StoreU(values, d, to);
  } else {
    hn::StoreN(values, d, to, count);
  }
}

// Both matrices as runs of adjacent elements. The sizes are the source's.
template <typename From, typename To>
struct Runs {
  const From* from;
  int64_t from_stride;
  To* to;
  int64_t to_stride;
  int64_t count;
  int64_t length;
};

template <class D, typename From, typename To>
void CopyRuns(D d, Runs<From, To> runs) {
  for (int64_t run = 0; run < runs.count; ++run) {
    for (int64_t at = 0; at < runs.length; at += hn::Lanes(d)) {
      const int64_t left = runs.length - at;
      StoreAs(d, LoadAs(d, runs.from + run * runs.from_stride + at, left),
              runs.to + run * runs.to_stride + at, left);
    }
  }
}

// Each perfect shuffle rotates the bits of an element's position by one, so log2(lanes) of them
// swap its row and column.
template <class D, int kLanes>
HWY_INLINE void TransposeSquare(D d, hn::Vec<D> (&rows)[kLanes]) {
  HWY_UNROLL(4)
  for (int round = 1; round < kLanes; round *= 2) {
    hn::Vec<D> shuffled[kLanes];
    HWY_UNROLL(8)
    for (int row = 0; row < kLanes / 2; ++row) {
      shuffled[2 * row] = hn::InterleaveWholeLower(d, rows[row], rows[row + kLanes / 2]);
      shuffled[2 * row + 1] = hn::InterleaveWholeUpper(d, rows[row], rows[row + kLanes / 2]);
    }
    HWY_UNROLL(16)
    for (int row = 0; row < kLanes; ++row) rows[row] = shuffled[row];
  }
}

template <class D, typename From, typename To>
HWY_INLINE void TransposeBlock(D d, Runs<From, To> block) {
  constexpr int kLanes = hn::MaxLanes(D());
  hn::Vec<D> rows[kLanes];
  HWY_UNROLL(16)
  for (int row = 0; row < kLanes; ++row) {
    rows[row] = row < block.count ? LoadAs(d, block.from + row * block.from_stride, block.length)
                                  : hn::Zero(d);
  }
  TransposeSquare(d, rows);
  HWY_UNROLL(16)
  for (int row = 0; row < kLanes; ++row) {
    if (row < block.length) StoreAs(d, rows[row], block.to + row * block.to_stride, block.count);
  }
}

template <class D, typename From, typename To>
HWY_INLINE void TransposeBlockAt(D d, Runs<From, To> runs, int64_t run, int64_t at) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  Runs<From, To> block = runs;
  block.from += run * runs.from_stride + at;
  block.to += at * runs.to_stride + run;
  block.count -= run;
  block.length -= at;
  if (block.count >= kLanes && block.length >= kLanes) {
    // Constant sizes leave no branches.
    block.count = block.length = kLanes;
    TransposeBlock(d, block);
  } else {
    TransposeBlock(d, block);
  }
}

// Follows the runs that lie further apart, which are in main memory, so that the hardware
// prefetches a few long streams.
template <class D, typename From, typename To>
void TransposeRuns(D d, Runs<From, To> runs) {
  const bool along_source = runs.from_stride >= runs.to_stride;
  const int64_t streams = along_source ? runs.count : runs.length;
  const int64_t steps = along_source ? runs.length : runs.count;
  for (int64_t stream = 0; stream < streams; stream += hn::Lanes(d)) {
    for (int64_t step = 0; step < steps; step += hn::Lanes(d)) {
      TransposeBlockAt(d, runs, along_source ? stream : step, along_source ? step : stream);
    }
  }
}

template <typename From, typename To>
void CopyAs(const SourceMatrix& from, const TargetMatrix& to, int64_t rows, int64_t columns) {
  const hn::CappedTag<std::conditional_t<sizeof(To) == 8, double, float>, 16> d;
  const bool transpose = to.column_stride != 1;
  const Runs<From, To> runs{reinterpret_cast<const From*>(from.data),
                            from.row_stride,
                            reinterpret_cast<To*>(to.data),
                            transpose ? to.column_stride : to.row_stride,
                            rows,
                            columns};
  transpose ? TransposeRuns(d, runs) : CopyRuns(d, runs);
}

template <typename From>
auto* CopyTo(DType dtype) {
  if (dtype == DType::kFloat16) return CopyAs<From, hwy::float16_t>;
  if (dtype == DType::kBFloat16) return CopyAs<From, hwy::bfloat16_t>;
  return CopyAs<From, float>;
}

// `from` has adjacent columns.
void CopyFromRows(const SourceMatrix& from, const TargetMatrix& to, int64_t rows, int64_t columns) {
  auto* copy = from.dtype == DType::kFloat64 ? CopyTo<double>(to.dtype) : CopyTo<float>(to.dtype);
  if (to.dtype == DType::kFloat64) copy = CopyAs<double, double>;
  if (from.dtype == DType::kFloat16) copy = CopyAs<hwy::float16_t, float>;
  if (from.dtype == DType::kBFloat16) copy = CopyAs<hwy::bfloat16_t, float>;
  copy(from, to, rows, columns);
}

}  // namespace
}  // namespace deformd::conv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace deformd::conv::cpu {

HWY_EXPORT(CopyFromRows);

void CopyMatrix(SourceMatrix from, TargetMatrix to, int64_t rows, int64_t columns) {
  if (from.column_stride != 1 || (from.row_stride == 1 && rows > columns)) {
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
    std::swap(rows, columns);
  }
  HWY_DYNAMIC_DISPATCH(CopyFromRows)(from, to, rows, columns);
}

void RoundTo(DType dtype, TargetMatrix row, int64_t count, int threads) {
  constexpr int64_t kBlock = 8192;
  ParallelFor(threads, CeilDiv(count, kBlock), [&](int64_t block, int /*thread*/) {
    const TargetMatrix wide = row.From(0, block * kBlock);
    const int64_t length = std::min(kBlock, count - block * kBlock);
    std::array<std::byte, 2 * kBlock> narrow;
    CopyMatrix({wide.dtype, wide.data, 0, 1}, {dtype, narrow.data(), 0, 1}, 1, length);
    CopyMatrix({dtype, narrow.data(), 0, 1}, wide, 1, length);
  });
}

}  // namespace deformd::conv::cpu
#endif

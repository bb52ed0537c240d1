// oneDNN has no float64 product on the CPU.

#include "kernels/ops/deform_conv/cpu/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/deform_conv/cpu/product_float64.cc"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace deformd::conv::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<double, kWidthStep / 2>;

// Keeps kRowStep rows of two vectors of sums in registers.
HWY_INLINE void AccumulateBlock(const ProductShape& shape, const double* columns,
                                const double* weights, double* sums) {
  const Tag d;
  hn::Vec<Tag> block[kRowStep][2];
  for (auto& row : block) row[0] = row[1] = hn::Zero(d);
  for (int64_t step = 0; step < shape.depth; ++step, weights += shape.width) {
    const auto left = hn::Load(d, weights);
    const auto right = hn::Load(d, weights + hn::Lanes(d));
    for (int row = 0; row < kRowStep; ++row) {
      const auto value = hn::Set(d, columns[row * shape.column_stride + step]);
      block[row][0] = hn::MulAdd(value, left, block[row][0]);
      block[row][1] = hn::MulAdd(value, right, block[row][1]);
    }
  }
  for (int row = 0; row < kRowStep; ++row) {
    for (int half = 0; half < 2; ++half) {
      double* sum = sums + row * shape.width + half * hn::Lanes(d);
      hn::Store(hn::Add(hn::Load(d, sum), block[row][half]), d, sum);
    }
  }
}

void AccumulateFloat64(const ProductShape& shape, const ProductMemory<double>& memory) {
  for (int64_t row = 0; row < shape.rows; row += kRowStep) {
    for (int64_t at = 0; at < shape.width; at += 2 * hn::Lanes(Tag())) {
      AccumulateBlock(shape, memory.columns + row * shape.column_stride, memory.weights + at,
                      memory.sums + row * shape.width + at);
    }
  }
}

}  // namespace
}  // namespace deformd::conv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace deformd::conv::cpu {
namespace {

HWY_EXPORT(AccumulateFloat64);

class HighwayProduct final : public Product<double> {
 public:
  explicit HighwayProduct(const ProductShape& shape) : shape_(shape) {}

  absl::Status Accumulate(const ProductMemory<double>& memory, int /*thread*/) const override {
    HWY_DYNAMIC_DISPATCH(AccumulateFloat64)(shape_, memory);
    return absl::OkStatus();
  }

 private:
  ProductShape shape_;
};

}  // namespace

template <>
absl::StatusOr<std::unique_ptr<const Product<double>>> Product<double>::Create(
    const ProductShape& shape, int /*threads*/) {
  return std::make_unique<HighwayProduct>(shape);
}

}  // namespace deformd::conv::cpu
#endif

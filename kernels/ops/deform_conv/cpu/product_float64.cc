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
HWY_INLINE void MultiplyBlock(const ProductShape& shape, const double* left, const double* right,
                              double* sums) {
  const Tag d;
  hn::Vec<Tag> block[kRowStep][2];
  for (auto& row : block) row[0] = row[1] = hn::Zero(d);
  for (int64_t step = 0; step < shape.depth; ++step, right += shape.right_stride) {
    const auto low = hn::Load(d, right);
    const auto high = hn::Load(d, right + hn::Lanes(d));
    for (int row = 0; row < kRowStep; ++row) {
      const auto value = hn::Set(d, left[row * shape.left_stride + step]);
      block[row][0] = hn::MulAdd(value, low, block[row][0]);
      block[row][1] = hn::MulAdd(value, high, block[row][1]);
    }
  }
  for (int row = 0; row < kRowStep; ++row) {
    for (int half = 0; half < 2; ++half) {
      double* sum = sums + row * shape.sum_stride + half * hn::Lanes(d);
      hn::Store(hn::Add(shape.accumulate ? hn::Load(d, sum) : hn::Zero(d), block[row][half]), d,
                sum);
    }
  }
}

void MultiplyFloat64(const ProductShape& shape, const ProductMemory<double>& memory) {
  for (int64_t row = 0; row < shape.rows; row += kRowStep) {
    for (int64_t at = 0; at < shape.width; at += 2 * hn::Lanes(Tag())) {
      MultiplyBlock(shape, memory.left + row * shape.left_stride, memory.right + at,
                    memory.sums + row * shape.sum_stride + at);
    }
  }
}

}  // namespace
}  // namespace deformd::conv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace deformd::conv::cpu {
namespace {

HWY_EXPORT(MultiplyFloat64);

class HighwayProduct final : public Product<double> {
 public:
  explicit HighwayProduct(const ProductShape& shape) : shape_(shape) {}

  absl::Status Multiply(const ProductMemory<double>& memory, int /*thread*/) const override {
    HWY_DYNAMIC_DISPATCH(MultiplyFloat64)(shape_, memory);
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

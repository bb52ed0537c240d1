#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <absl/status/statusor.h>

namespace deformd::conv::cpu {

// A product's rows are a multiple of kRowStep, and its width is a multiple of kWidthStep.
inline constexpr int kRowStep = 4;
inline constexpr int kWidthStep = 16;

struct ProductShape {
  int64_t rows;
  int64_t depth;
  int64_t width;
  int64_t left_stride;
  int64_t right_stride;  // A multiple of kWidthStep, as is the next.
  int64_t sum_stride;
  bool accumulate = true;  // Else the sums start from zero.
};

template <typename Real>
struct ProductMemory {
  const Real* left;   // (rows, depth)
  const Real* right;  // (depth, width)
  Real* sums;         // (rows, width)
  std::byte* scratch;
};

// sums += left × right, on the calling thread alone. `thread` is below `threads`, and callers with
// the same value may have to take turns.
template <typename Real>
class Product {
 public:
  static absl::StatusOr<std::unique_ptr<const Product>> Create(const ProductShape& shape,
                                                               int threads);

  virtual ~Product() = default;

  virtual int64_t scratch_bytes() const { return 0; }
  virtual absl::Status Multiply(const ProductMemory<Real>& memory, int thread) const = 0;
};

template <>
absl::StatusOr<std::unique_ptr<const Product<float>>> Product<float>::Create(
    const ProductShape& shape, int threads);
template <>
absl::StatusOr<std::unique_ptr<const Product<double>>> Product<double>::Create(
    const ProductShape& shape, int threads);

}  // namespace deformd::conv::cpu

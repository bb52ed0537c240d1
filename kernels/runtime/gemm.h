#pragma once

#include <cstdint>
#include <memory>

#include <absl/status/statusor.h>
#include <cuda_runtime_api.h>

#include "kernels/core/dtype.h"

namespace deformd {

// `count` products of row-major matrices, each kind stacked, with 16-byte aligned rows.
struct GemmShape {
  enum class Form : uint8_t {
    kPlain,            // sums (rows, columns) = left (rows, width) times right (width, columns)
    kRightTransposed,  // The same, with right stored as (columns, width).
    kLeftTransposed,   // sums (width, columns) = left (rows, width)' times right (rows, columns)
  };

  int ordinal;
  Form form;
  DType dtype;
  DType sum_dtype;  // As stored. Sums accumulate in float32, or float64 for float64.
  bool tf32;
  int32_t count;
  int64_t typical_rows;
  int64_t width;
  int64_t columns;
  int64_t left_stride;  // Elements from one row to the next.
  int64_t right_stride;
  int64_t sums_apart = 0;  // Elements from one product's sums to the next, if they leave a gap.
};

struct GemmOperands {
  const void* left;
  const void* right;
  void* sums;
  int64_t rows;
  bool accumulate = false;  // Adds to the sums, and does not replace them.
};

// A cuBLASLt product with its algorithm pinned, so that sums along a row have the same bits
// however many other rows there are.
class Gemm {
 public:
  static absl::StatusOr<Gemm> Create(const GemmShape& shape);

  absl::Status Run(const GemmOperands& operands, cudaStream_t stream) const;

 private:
  struct Pinned;

  explicit Gemm(std::shared_ptr<const Pinned> pinned) : pinned_(std::move(pinned)) {}

  std::shared_ptr<const Pinned> pinned_;
};

}  // namespace deformd

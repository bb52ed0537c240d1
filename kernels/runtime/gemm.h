#pragma once

#include <cstdint>
#include <memory>

#include <absl/status/statusor.h>
#include <cuda_runtime_api.h>

#include "kernels/core/dtype.h"

namespace deformd {

// `count` products sums (rows, columns) = left (rows, depth) times the transpose of right
// (columns, depth). Each kind of matrix is row-major and stacked, with 16-byte aligned rows.
// Sums are float64 for float64 operands and else float32.
struct GemmShape {
  int ordinal;
  DType dtype;
  bool tf32;
  bool accumulate;  // Adds to the sums, and does not replace them.
  int32_t count;
  int64_t typical_rows;
  int64_t columns;
  int64_t depth;
  int64_t stride;  // Elements from one row of left or right to the next.
};

struct GemmOperands {
  const void* left;
  const void* right;
  void* sums;
  int64_t rows;
};

// A cuBLASLt product with its algorithm pinned, so that a row's sums have the same bits however
// many other rows there are.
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

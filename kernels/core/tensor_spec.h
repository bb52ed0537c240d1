#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include "kernels/core/dtype.h"

namespace deformd {

inline constexpr int kMaxRank = 8;

// Far above any device's memory, and far enough below 2^63 that sums of sizes cannot overflow.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 48;

using Shape = absl::InlinedVector<int64_t, kMaxRank>;

// As "[2, 64, 50, 84]".
std::string ShapeText(const Shape& shape);

// The type and shape of a dense, row-major tensor.
struct TensorSpec {
  DType dtype = DType::kFloat32;
  Shape shape;

  // Checks the rank, signs and size. A spec from outside must pass before it is measured.
  absl::Status Validate() const;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const;
  int64_t bytes() const { return elements() * SizeOf(dtype); }

  bool operator==(const TensorSpec&) const = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TensorSpec& spec) {
    sink.Append(NameOf(spec.dtype));
    sink.Append(ShapeText(spec.shape));
  }
};

template <typename T>
using ByName = std::map<std::string, T, std::less<>>;

}  // namespace deformd

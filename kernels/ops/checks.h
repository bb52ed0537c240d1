#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/attribute.h"
#include "kernels/core/tensor_spec.h"

// The checks that operators share. Each error names the tensor or attribute, what came and what
// was expected.
namespace deformd {

struct Range {
  int64_t min;
  int64_t max;
};

// `meaning` explains the expected shape, as "(N,C,H,W)".
absl::Status CheckRank(std::string_view name, const TensorSpec& spec, int rank,
                       std::string_view meaning);
absl::Status CheckShape(std::string_view name, const TensorSpec& spec, const Shape& shape,
                        std::string_view meaning);

absl::Status CheckFloating(std::string_view name, const TensorSpec& spec);
absl::Status CheckDType(std::string_view name, const TensorSpec& spec, DType dtype);

// Coordinates have the data's type, or float32 beside half-precision data.
absl::Status CheckGeometryDType(std::string_view name, const TensorSpec& spec, DType data);

absl::Status CheckAttributeRange(std::string_view name, int64_t value, Range range);

// {height, width} from an attribute that holds one integer or two.
absl::StatusOr<std::array<int64_t, 2>> AxisPair(std::string_view name, const Ints& values,
                                                Range range);

}  // namespace deformd

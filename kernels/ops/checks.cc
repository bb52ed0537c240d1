#include "kernels/ops/checks.h"

#include "kernels/core/error.h"

namespace deformd {
namespace {

template <typename... Parts>
absl::Status WrongShape(std::string_view name, const TensorSpec& spec, const Parts&... expected) {
  return InvalidArgument("input '", name, "' has shape ", ShapeText(spec.shape), ", expected ",
                         expected...);
}

template <typename... Parts>
absl::Status WrongDType(std::string_view name, const TensorSpec& spec, const Parts&... expected) {
  return InvalidArgument("input '", name, "' has type ", spec.dtype, ", expected ", expected...);
}

}  // namespace

absl::Status CheckRank(std::string_view name, const TensorSpec& spec, int rank,
                       std::string_view meaning) {
  if (spec.rank() == rank) return absl::OkStatus();
  return WrongShape(name, spec, "rank ", rank, ": ", meaning);
}

absl::Status CheckShape(std::string_view name, const TensorSpec& spec, const Shape& shape,
                        std::string_view meaning) {
  if (spec.shape == shape) return absl::OkStatus();
  return WrongShape(name, spec, ShapeText(shape), ": ", meaning);
}

absl::Status CheckFloating(std::string_view name, const TensorSpec& spec) {
  if (IsFloating(spec.dtype)) return absl::OkStatus();
  return WrongDType(name, spec, "float16, bfloat16, float32 or float64");
}

absl::Status CheckDType(std::string_view name, const TensorSpec& spec, DType dtype) {
  if (spec.dtype == dtype) return absl::OkStatus();
  return WrongDType(name, spec, dtype);
}

absl::Status CheckGeometryDType(std::string_view name, const TensorSpec& spec, DType data) {
  if (!IsHalfPrecision(data)) return CheckDType(name, spec, data);
  if (spec.dtype == data || spec.dtype == DType::kFloat32) return absl::OkStatus();
  return WrongDType(name, spec, data, " or float32");
}

absl::Status CheckAttributeRange(std::string_view name, int64_t value, Range range) {
  if (value >= range.min && value <= range.max) return absl::OkStatus();
  return InvalidArgument("attribute '", name, "' holds ", value, ", expected ", range.min, " to ",
                         range.max);
}

absl::StatusOr<std::array<int64_t, 2>> AxisPair(std::string_view name, const Ints& values,
                                                Range range) {
  if (values.size() != 1 && values.size() != 2) {
    return InvalidArgument("attribute '", name, "' has ", values.size(),
                           " values, expected one, or height and width");
  }
  for (int64_t value : values) ABSL_RETURN_IF_ERROR(CheckAttributeRange(name, value, range));
  return std::array{values.front(), values.back()};
}

}  // namespace deformd

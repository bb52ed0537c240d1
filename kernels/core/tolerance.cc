#include "kernels/core/tolerance.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_cat.h>

namespace deformd {

double ToleranceOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
      return 1e-12;
    case DType::kFloat32:
      return 2e-5;
    case DType::kFloat16:
      return 2e-3;
    case DType::kBFloat16:
      return 1.5e-2;
    default:
      return 0;
  }
}

double ToleranceOf(DType dtype, const HostRequest& request) {
  const auto precision = request.attributes.find("precision");
  const bool tf32 =
      precision != request.attributes.end() && AttributeText(precision->second) == "tf32";
  // TF32 keeps as many fraction bits as float16.
  return ToleranceOf(tf32 && dtype == DType::kFloat32 ? DType::kFloat16 : dtype);
}

absl::StatusOr<double> CompareValues(std::span<const double> got, std::span<const double> want,
                                     double tolerance) {
  const auto mismatch = [&](size_t index, const auto&... context) {
    return absl::DataLossError(absl::StrCat(context..., "value ", index, " of ", got.size(), " is ",
                                            got[index], ", expected ", want[index]));
  };
  long double error_squares = 0;
  long double want_squares = 0;
  double largest_error = 0;
  double largest_want = 0;
  size_t worst = 0;
  for (size_t index = 0; index < want.size(); ++index) {
    if (std::isfinite(got[index]) != std::isfinite(want[index])) return mismatch(index);
    if (!std::isfinite(want[index])) continue;
    const long double error = std::abs(got[index] - want[index]);
    error_squares += error * error;
    want_squares += static_cast<long double>(want[index]) * want[index];
    largest_want = std::max(largest_want, std::abs(want[index]));
    if (error > largest_error) {
      largest_error = static_cast<double>(error);
      worst = index;
    }
  }
  if (largest_error == 0) return 0;
  const auto relative = static_cast<double>(std::sqrt(error_squares / want_squares));
  if (relative <= tolerance && largest_error <= 10 * tolerance * largest_want) return relative;
  return mismatch(worst, "relative error ", relative, " with tolerance ", tolerance, "; ");
}

}  // namespace deformd

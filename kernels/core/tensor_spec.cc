#include "kernels/core/tensor_spec.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/str_join.h>

#include "kernels/core/error.h"

namespace deformd {

std::string ShapeText(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

absl::Status TensorSpec::Validate() const {
  if (shape.size() > kMaxRank) {
    return InvalidArgument("has rank ", shape.size(), ", expected at most ", kMaxRank);
  }
  // Empty axes count as 1, so that no product of some of the axes can overflow either.
  int64_t room = kMaxTensorBytes / SizeOf(dtype);
  for (int64_t size : shape) {
    if (size < 0) {
      return InvalidArgument("has shape ", ShapeText(shape), ", expected no negative size");
    }
    room /= std::max<int64_t>(size, 1);
  }
  if (room == 0) return InvalidArgument("is ", *this, ", expected at most 2^48 bytes");
  return absl::OkStatus();
}

int64_t TensorSpec::elements() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace deformd

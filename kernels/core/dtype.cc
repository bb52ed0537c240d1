#include "kernels/core/dtype.h"

#include <algorithm>

namespace deformd {

std::optional<DType> DTypeNamed(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (found == kDTypes.end()) return std::nullopt;
  return found->dtype;
}

}  // namespace deformd

#pragma once

#include <cstdint>

#include "tests/reference/reference.h"

namespace deformd::reference {

using Definition = Outputs(const HostRequest& request);

Definition BorderAlign;
Definition BorderAlignBackward;
Definition DeformConv;
Definition DeformConvBackward;
Definition DeformConvPack;
Definition Pad;
Definition PadBackward;
Definition RoiPool;  // Both poolings.
Definition RoiPoolBackward;

// One element of a tensor of any type.
double ElementAt(const HostTensor& tensor, int64_t flat_index);

// The indices along each axis of a row-major position.
Shape Unravel(int64_t flat_index, const Shape& shape);
int64_t Ravel(const Shape& index, const Shape& shape);

// An attribute as the T that `type` names, or `fallback` if the request leaves it out.
template <typename T>
T AttributeOr(const HostRequest& request, std::string_view name, AttributeType type, T fallback) {
  const auto found = request.attributes.find(name);
  if (found == request.attributes.end()) return fallback;
  return std::get<T>(ConvertAttribute(found->second, type).value());
}

}  // namespace deformd::reference

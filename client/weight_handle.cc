#include "client/weight_handle.h"

#include <algorithm>

namespace deformd {

WeightHandle::WeightHandle(const HostTensor& tensor) {
  HostTensor copy(tensor.spec());
  std::ranges::copy(tensor.bytes(), copy.bytes().begin());
  state_ = std::make_shared<const State>(copy, Sha256(copy.bytes()));
}

}  // namespace deformd

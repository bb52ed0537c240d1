#pragma once

#include <vector>

#include "kernels/core/host_tensor.h"
#include "tests/fuzz/choices.h"

namespace deformd::fuzz {

// A request whose tensors are still specs and values, so that they can change shape and type.
struct Draft {
  struct Input {
    HostTensor ToTensor() const;

    TensorSpec spec;
    std::vector<double> values;  // Repeated as often as the shape needs.
  };

  explicit Draft(HostRequest sample);

  // Sizes and types can change in all tensors at once, or few edits would leave a valid request.
  void Edit(Choices& choices);

  HostRequest request;  // Without its inputs.
  ByName<Input> inputs;
};

}  // namespace deformd::fuzz

#pragma once

// The operators' definitions, written out in float64 for clarity. They share no maths with the
// kernels, so that a mistake there cannot hide here.

#include <cstdint>
#include <functional>
#include <string>

#include <absl/status/statusor.h>

#include "kernels/core/host_tensor.h"

namespace deformd::reference {

// An output whose elements are computed on demand, so that a sample of a large one is cheap.
struct Output {
  TensorSpec spec;
  std::function<double(int64_t flat_index)> at;
  bool exact = false;  // Whatever its type.
  // For an output with more than one right value: whether `got` is one.
  std::function<bool(int64_t flat_index, double got)> accepts = nullptr;
  // About how many values `at` reads. A sample of costly elements is made smaller.
  int64_t reads = 1;
  // Whether it may be zero nearly everywhere, so that a sample must take in its largest element.
  bool may_be_sparse = false;
};

using Outputs = ByName<Output>;

// Every output of a valid request. They keep its tensors alive.
absl::StatusOr<Outputs> Evaluate(const HostRequest& request);

// Checks `got` against the reference, within the tolerance of each output's type, and gives the
// largest relative error. With `samples`, checks up to that many seeded elements of each output,
// a quarter of them on its borders; else all.
absl::StatusOr<double> Check(const HostRequest& request, const ByName<HostTensor>& got,
                             std::optional<int64_t> samples = std::nullopt);

}  // namespace deformd::reference

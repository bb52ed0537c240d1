#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "client/workloads/random_tensors.h"
#include "tests/support/op_testing.h"

namespace deformd {

double Dot(const HostTensor& left, const HostTensor& right);

// A copy of `tensor` with one element changed.
HostTensor WithElement(const HostTensor& tensor, int64_t index, double value);

// For operators with no weights that come as a forward and a backward pass.
class GradientTest : public OpTest {
 protected:
  // A floating type that the path runs: blocked paths do not take float64.
  DType AnyDType();
  static DType WidestDType();

  // Expects ⟨forward(x), g⟩ = ⟨x, backward(g)⟩, with x and g those of the two requests.
  void ExpectAdjoint(const HostRequest& forward, const HostRequest& backward);

  // Expects requests from `draw` to give the same bits in batches as alone, misaligned or not.
  void ExpectSameBitsInBatches(int count, const std::function<HostRequest()>& draw);

  RandomTensors random_{1};
};

}  // namespace deformd

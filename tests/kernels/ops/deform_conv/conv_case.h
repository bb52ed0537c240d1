#pragma once

#include <array>
#include <cstdint>

#include "client/workloads/random_tensors.h"
#include "tests/support/op_testing.h"

namespace deformd {

// A convolution's shape, from which tests make requests.
struct ConvCase {
  using Pair = std::array<int64_t, 2>;

  DType dtype = DType::kFloat32;
  int64_t images = 1;
  int64_t channels = 8;
  Pair plane = {6, 7};
  int64_t out_channels = 8;
  Pair kernel = {3, 3};
  Pair stride = {1, 1};
  Pair dilation = {1, 1};
  std::array<int64_t, 4> padding = {1, 1, 1, 1};
  int64_t groups = 1;
  int64_t offset_groups = 1;
  bool mask = true;
  bool bias = true;
  bool channels_last = false;
  bool float32_offset = false;
  bool float32_mask = false;
  double offset_sigma = 2;

  // Any valid combination, small enough to check in full. Mostly odd sizes.
  static ConvCase Odd(RandomTensors& random);
  // Channel counts as models have them, which is what the fastest paths need.
  static ConvCase Round(RandomTensors& random);

  // Draws another batch size and plane for the same layer.
  void Resize(RandomTensors& random, int64_t max_side);

  HostRequest Request(RandomTensors& random) const;
};

// A request, with the weights of `other`.
HostRequest WithWeightsOf(const HostRequest& other, HostRequest request);

class DeformConvTest : public OpTest {
 protected:
  // `shape` in each floating type that the path can run. Skips the test if there is none.
  std::vector<HostRequest> InEachType(ConvCase shape);

  RandomTensors random_{1};
};

}  // namespace deformd

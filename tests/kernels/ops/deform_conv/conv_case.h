#pragma once

#include <array>
#include <cstdint>

#include "client/workloads/random_tensors.h"
#include "tests/support/op_testing.h"

namespace deformd {

inline constexpr const char* kForwardOp = "deform_conv2d";
inline constexpr const char* kBackwardOp = "deform_conv2d_backward";
inline constexpr const char* kPackOp = "deform_conv2d_pack";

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
  bool boundary_slope = false;  // For the backward pass.
  bool offset_bias = true;      // For Pack, as are the next two.
  bool offset_input = false;
  double mask_scale = 1;

  // Any valid combination, small enough to check in full. Mostly odd sizes.
  static ConvCase Odd(RandomTensors& random);
  // Channel counts as models have them, which is what the fastest paths need.
  static ConvCase Round(RandomTensors& random);

  // Draws another batch size and plane for the same layer.
  void Resize(RandomTensors& random, int64_t max_side);

  HostRequest Request(RandomTensors& random, std::string_view op = kForwardOp) const;
};

// A request, with the weights of `other`.
HostRequest WithWeightsOf(const HostRequest& other, HostRequest request);

template <typename Edit>
void EditValues(HostRequest& request, const std::string& name, const Edit& edit) {
  HostTensor& tensor = request.inputs.at(name);
  std::vector<double> values = tensor.ToDoubles();
  for (size_t index = 0; index < values.size(); ++index) edit(index, values[index]);
  tensor = HostTensor::FromDoubles(tensor.spec(), values);
}

void Fill(HostRequest& request, const std::string& name, double value);

// Sets the offsets of a request with ConvCase's default window and layout, so that every point
// lies at (y, x).
void AimAt(HostRequest& request, double y, double x);

// Checks a sample of each output against the reference. Outputs start as NaN, so it also looks for
// any element that was not written.
absl::Status CheckSample(const HostRequest& request, const ByName<HostTensor>& outputs,
                         int64_t samples);

// Its requests are for the operator of the test's Backend.
class ConvTest : public OpTest {
 protected:
  static constexpr int64_t kSamples = 300;

  HostRequest RequestFor(const ConvCase& shape) { return shape.Request(random_, GetParam().op); }

  // A number of trials or samples: fewer for the operators whose references take longer.
  static int Share(int count) { return GetParam().op == kForwardOp ? count : count / 3; }

  // `shape` in each floating type that the path can run. Skips the test if there is none.
  std::vector<HostRequest> InEachType(ConvCase shape);

  absl::Status RunAndSample(const HostRequest& request, int64_t samples = kSamples,
                            BatchOptions options = {});

  // Checks every element, unless each would take a search of the whole image.
  absl::Status RunAndCheckWideMap(const HostRequest& request);

  RandomTensors random_{1};
};

// GoogleTest wants a type for each suite.
template <typename Tag>
class ConvSuite : public ConvTest {};

using AnyConvTest = ConvSuite<struct AnyOperatorTag>;
using GivenOffsetsTest = ConvSuite<struct ForwardAndBackwardTag>;
using DeformConvTest = ConvSuite<struct ForwardTag>;

}  // namespace deformd

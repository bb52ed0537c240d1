#include "tests/kernels/ops/deform_conv/conv_case.h"

#include <cmath>
#include <numeric>

#include "kernels/core/error.h"
#include "tests/reference/reference.h"
#include "tests/support/gradient_testing.h"

namespace deformd {
namespace {

void DrawVariants(RandomTensors& random, ConvCase& shape) {
  shape.dtype = kFloatingDTypes[random.Int(0, 3)];
  shape.mask = random.Chance(0.7);
  shape.bias = random.Chance(0.7);
  shape.channels_last = random.Chance(0.4);
  shape.float32_offset = IsHalfPrecision(shape.dtype) && random.Chance(0.3);
  shape.float32_mask = IsHalfPrecision(shape.dtype) && random.Chance(0.3);
  shape.offset_sigma = random.Pick({0.0, 0.5, 2.0, 2.0, 8.0});
  shape.boundary_slope = random.Chance(0.5);
  shape.offset_bias = random.Chance(0.7);
  shape.offset_input = random.Chance(0.3);
  shape.mask_scale = random.Pick({1.0, 1.0, 2.0});
}

}  // namespace

ConvCase ConvCase::Odd(RandomTensors& random) {
  ConvCase shape;
  DrawVariants(random, shape);
  shape.groups = random.Pick({1, 1, 1, 2, 3, 5, 12});
  shape.offset_groups = random.Pick({1, 1, 2, 3, 4});
  const int64_t unit = std::lcm(shape.groups, shape.offset_groups);
  shape.channels = unit * random.Int(1, std::max<int64_t>(1, 40 / unit));
  shape.out_channels = shape.groups * random.Int(1, 24 / shape.groups);
  for (int axis : {0, 1}) {
    shape.kernel[axis] = random.Pick({1, 2, 3, 3, 5});
    shape.stride[axis] = random.Pick({1, 1, 2, 3});
    shape.dilation[axis] = random.Pick({1, 1, 2});
  }
  for (int64_t& side : shape.padding) side = random.Int(0, 3);
  shape.Resize(random, 14);
  return shape;
}

ConvCase ConvCase::Round(RandomTensors& random) {
  ConvCase shape;
  DrawVariants(random, shape);
  shape.channels = random.Pick({32, 64, 64, 96, 128, 192, 256, 512});
  shape.groups = random.Pick<int64_t>({1, 1, 1, 1, 2, 8, 32, shape.channels});
  shape.offset_groups =
      random.Pick<int64_t>({1, 1, 1, 2, 4, shape.channels / 8, shape.channels / 16});
  shape.out_channels = shape.groups > 1 ? shape.channels * random.Int(1, 2)
                                        : random.Pick({16, 64, 72, 128, 200, 256, 320});
  const int64_t side = random.Pick({1, 3, 3, 3, 5});
  shape.kernel = {side, side};
  shape.stride.fill(random.Pick({1, 1, 2}));
  shape.padding.fill(side / 2);
  shape.Resize(random, shape.channels > 256 ? 16 : 40);
  return shape;
}

void ConvCase::Resize(RandomTensors& random, int64_t max_side) {
  images = random.Int(1, 3);
  for (int axis : {0, 1}) {
    const int64_t reach = dilation[axis] * (kernel[axis] - 1) + 1;
    plane[axis] = std::max(random.Int(1, max_side), reach - padding[axis] - padding[axis + 2]);
  }
}

HostRequest ConvCase::Request(RandomTensors& random, std::string_view op) const {
  Pair out_plane{};
  for (int axis : {0, 1}) {
    const int64_t padded = plane[axis] + padding[axis] + padding[axis + 2];
    out_plane[axis] = (padded - dilation[axis] * (kernel[axis] - 1) - 1) / stride[axis] + 1;
  }
  const auto map = [&](bool float32, int64_t depth, const Pair& sides) {
    return TensorSpec{float32 ? DType::kFloat32 : dtype,
                      channels_last ? Shape{images, sides[0], sides[1], depth}
                                    : Shape{images, depth, sides[0], sides[1]}};
  };
  const int64_t points = offset_groups * kernel[0] * kernel[1];
  const auto filters = [&](int64_t count, int64_t depth, double sigma) {
    return random.Normal({dtype, {count, depth, kernel[0], kernel[1]}},
                         sigma / std::sqrt(depth * kernel[0] * kernel[1]));
  };

  HostRequest request{.op = std::string(op)};
  request.attributes = {{"stride", Ints(stride.begin(), stride.end())},
                        {"dilation", Ints(dilation.begin(), dilation.end())},
                        {"padding", Ints(padding.begin(), padding.end())},
                        {"layout", channels_last ? "nhwc" : "nchw"}};
  auto& inputs = request.inputs;
  inputs["input"] = random.Normal(map(false, channels, plane));
  inputs["weight"] = filters(out_channels, channels / groups, 1);
  if (op == kBackwardOp) {
    inputs["grad_output"] = random.Normal(map(false, out_channels, out_plane));
    if (boundary_slope) request.attributes["boundary_slope"] = true;
  } else if (bias) {
    inputs["bias"] = random.Normal({dtype, {out_channels}});
  }
  if (op == kPackOp) {
    const int64_t derived = (mask ? 3 : 2) * points;
    inputs["offset_weight"] = filters(derived, channels, offset_sigma);
    if (offset_bias) inputs["offset_bias"] = random.Normal({dtype, {derived}}, offset_sigma / 4);
    if (offset_input) inputs["offset_input"] = random.Normal(inputs["input"].spec());
    request.attributes.insert({{"modulated", mask}, {"mask_scale", mask_scale}});
  } else {
    inputs["offset"] = random.Normal(map(float32_offset, 2 * points, out_plane), offset_sigma);
    if (mask) inputs["mask"] = random.Uniform(map(float32_mask, points, out_plane));
  }
  return request;
}

HostRequest WithWeightsOf(const HostRequest& other, HostRequest request) {
  for (const char* name : {"weight", "bias", "offset_weight", "offset_bias"}) {
    if (other.inputs.contains(name)) request.inputs[name] = other.inputs.at(name);
  }
  return request;
}

void Fill(HostRequest& request, const std::string& name, double value) {
  EditValues(request, name, [&](size_t, double& element) { element = value; });
}

void AimAt(HostRequest& request, double y, double x) {
  const Shape shape = request.inputs.at("offset").shape();
  EditValues(request, "offset", [&](int64_t index, double& value) {
    const int64_t channel = index / (shape[2] * shape[3]);
    const int64_t tap = channel / 2 % 9;
    const int64_t row = index / shape[3] % shape[2] - 1 + tap / 3;
    const int64_t column = index % shape[3] - 1 + tap % 3;
    value = channel % 2 == 0 ? y - row : x - column;
  });
}

absl::Status CheckSample(const HostRequest& request, const ByName<HostTensor>& outputs,
                         int64_t samples) {
  for (const auto& [name, tensor] : outputs) {
    if (std::isnan(Dot(tensor, tensor))) {
      return absl::DataLossError(absl::StrCat(Describe(request), ": '", name, "' holds NaN"));
    }
  }
  return WithContext(Describe(request), reference::Check(request, outputs, samples).status());
}

absl::Status ConvTest::RunAndSample(const HostRequest& request, int64_t samples,
                                    BatchOptions options) {
  ABSL_ASSIGN_OR_RETURN(const auto outputs, Run(request, std::move(options)));
  return CheckSample(request, outputs, samples);
}

absl::Status ConvTest::RunAndCheckWideMap(const HostRequest& request) {
  return RunAndSample(request, request.op == kBackwardOp ? kSamples : int64_t{1} << 30);
}

std::vector<HostRequest> ConvTest::InEachType(ConvCase shape) {
  std::vector<HostRequest> requests;
  for (DType dtype : kFloatingDTypes) {
    shape.dtype = dtype;
    HostRequest request = RequestFor(shape);
    if (Supports(request)) requests.push_back(std::move(request));
  }
  if (requests.empty()) [] { GTEST_SKIP() << "the forced path does not take this shape"; }();
  return requests;
}

INSTANTIATE_TEST_SUITE_P(Forward, AnyConvTest, testing::ValuesIn(BackendsOf(kForwardOp)),
                         BackendName);
INSTANTIATE_TEST_SUITE_P(Backward, AnyConvTest, testing::ValuesIn(BackendsOf(kBackwardOp)),
                         BackendName);
INSTANTIATE_TEST_SUITE_P(Pack, AnyConvTest, testing::ValuesIn(BackendsOf(kPackOp)), BackendName);
INSTANTIATE_TEST_SUITE_P(Forward, GivenOffsetsTest, testing::ValuesIn(BackendsOf(kForwardOp)),
                         BackendName);
INSTANTIATE_TEST_SUITE_P(Backward, GivenOffsetsTest, testing::ValuesIn(BackendsOf(kBackwardOp)),
                         BackendName);
INSTANTIATE_TEST_SUITE_P(, DeformConvTest, testing::ValuesIn(BackendsOf(kForwardOp)), BackendName);

}  // namespace deformd

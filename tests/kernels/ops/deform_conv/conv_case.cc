#include "tests/kernels/ops/deform_conv/conv_case.h"

#include <cmath>
#include <numeric>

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
  shape.channels = random.Pick({32, 64, 64, 96, 128, 192, 256});
  shape.groups = random.Pick<int64_t>({1, 1, 1, 1, 2, 8, 32, shape.channels});
  shape.offset_groups = random.Pick<int64_t>({1, 1, 1, 2, 4, shape.channels / 8});
  shape.out_channels = shape.groups > 1 ? shape.channels * random.Int(1, 2)
                                        : random.Pick({16, 64, 72, 128, 200, 256, 320});
  const int64_t side = random.Pick({1, 3, 3, 3, 5});
  shape.kernel = {side, side};
  shape.stride.fill(random.Pick({1, 1, 2}));
  shape.padding.fill(side / 2);
  shape.Resize(random, 40);
  return shape;
}

void ConvCase::Resize(RandomTensors& random, int64_t max_side) {
  images = random.Int(1, 3);
  for (int axis : {0, 1}) {
    const int64_t reach = dilation[axis] * (kernel[axis] - 1) + 1;
    plane[axis] = std::max(random.Int(1, max_side), reach - padding[axis] - padding[axis + 2]);
  }
}

HostRequest ConvCase::Request(RandomTensors& random) const {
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
  const int64_t group_channels = channels / groups;

  HostRequest request{.op = "deform_conv2d"};
  request.inputs["input"] = random.Normal(map(false, channels, plane));
  request.inputs["offset"] =
      random.Normal(map(float32_offset, 2 * points, out_plane), offset_sigma);
  request.inputs["weight"] =
      random.Normal({dtype, {out_channels, group_channels, kernel[0], kernel[1]}},
                    1 / std::sqrt(group_channels * kernel[0] * kernel[1]));
  if (mask) request.inputs["mask"] = random.Uniform(map(float32_mask, points, out_plane));
  if (bias) request.inputs["bias"] = random.Normal({dtype, {out_channels}});
  request.attributes = {{"stride", Ints(stride.begin(), stride.end())},
                        {"dilation", Ints(dilation.begin(), dilation.end())},
                        {"padding", Ints(padding.begin(), padding.end())},
                        {"layout", channels_last ? "nhwc" : "nchw"}};
  return request;
}

HostRequest WithWeightsOf(const HostRequest& other, HostRequest request) {
  for (const char* name : {"weight", "bias"}) {
    if (other.inputs.contains(name)) request.inputs[name] = other.inputs.at(name);
  }
  return request;
}

std::vector<HostRequest> DeformConvTest::InEachType(ConvCase shape) {
  std::vector<HostRequest> requests;
  for (DType dtype : kFloatingDTypes) {
    shape.dtype = dtype;
    HostRequest request = shape.Request(random_);
    if (Supports(request)) requests.push_back(std::move(request));
  }
  if (requests.empty()) [] { GTEST_SKIP() << "the forced path does not take this shape"; }();
  return requests;
}

INSTANTIATE_TEST_SUITE_P(, DeformConvTest, testing::ValuesIn(BackendsOf("deform_conv2d")),
                         BackendName);

}  // namespace deformd

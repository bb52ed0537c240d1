#include <cmath>
#include <limits>

#include "tests/kernels/ops/deform_conv/conv_case.h"

namespace deformd {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

TEST_P(GivenOffsetsTest, NonFiniteAndHugeOffsetsAreDeadPoints) {
  for (int64_t offset_groups : {1, 8}) {
    for (HostRequest request : InEachType({.channels = 64, .offset_groups = offset_groups})) {
      EditValues(request, "offset", [&](size_t, double& value) {
        if (random_.Chance(0.2))
          value = random_.Pick({kNan, kInf, -kInf, 6e4, -2147483648.0, 1e30});
      });
      EXPECT_OK(RunAndCheck(request)) << Describe(request);
    }
  }
}

TEST_P(GivenOffsetsTest, DeadPointsIgnoreTheirMaskAndThePlane) {
  for (HostRequest request : InEachType({.channels = 64})) {
    Fill(request, "offset", 100);
    Fill(request, "input", kInf);
    Fill(request, "mask", kNan);
    EXPECT_OK(RunAndCheck(request)) << Describe(request);
  }
}

// With one weight group, the pixels that are not finite must be exactly the reference's.
TEST_P(GivenOffsetsTest, AnInfReachesOnlyThePixelsThatSampleIt) {
  for (int64_t offset_groups : {1, 8}) {
    const ConvCase shape{.images = 2,
                         .channels = 64,
                         .plane = {9, 10},
                         .offset_groups = offset_groups,
                         .offset_sigma = 1};
    for (size_t pixel : {0, 1, 9, 10, 18, 44, 89}) {
      for (HostRequest request : InEachType(shape)) {
        if (request.op == kBackwardOp) request.outputs = {"grad_offset", "grad_mask"};
        EditValues(request, "input", [&](size_t index, double& value) {
          if (index == pixel) value = kInf;
        });
        EXPECT_OK(RunAndCheck(request)) << Describe(request) << " with Inf at " << pixel;
      }
    }
  }
}

TEST_P(GivenOffsetsTest, CoordinatesStayExactOnWideMaps) {
  const ConvCase shape{.plane = {1, 40'000},
                       .out_channels = 2,
                       .kernel = {1, 1},
                       .padding = {},
                       .bias = false,
                       .offset_sigma = 0.3};
  for (const HostRequest& request : InEachType(shape)) EXPECT_OK(RunAndCheckWideMap(request));
}

TEST_P(DeformConvTest, Float32KeepsItsAccuracyAcrossItsRange) {
  for (double scale : {1e-25, 3.4e38}) {
    HostRequest request = ConvCase{.channels = 64, .bias = false}.Request(random_);
    if (!Supports(request)) GTEST_SKIP() << "the forced path does not take float32";
    EditValues(request, "input",
               [&](size_t, double& value) { value = std::copysign(scale, value); });
    EditValues(request, "offset", [](size_t, double& value) { value = std::round(value); });
    Fill(request, "mask", 1);
    EditValues(request, "weight", [](size_t, double& value) { value /= 100; });
    EXPECT_OK(RunAndCheck(request)) << "at scale " << scale;
  }
}

}  // namespace
}  // namespace deformd

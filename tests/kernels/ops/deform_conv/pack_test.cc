#include <limits>

#include "tests/kernels/ops/deform_conv/conv_case.h"
#include "tests/support/gradient_testing.h"

namespace deformd {
namespace {

using PackTest = ConvSuite<struct PackTag>;

TEST_P(PackTest, TheInputIsTheDefaultOffsetInput) {
  for (HostRequest request : InEachType({.images = 2, .channels = 64, .offset_groups = 2})) {
    ASSERT_OK_AND_ASSIGN(const auto implied, Run(request));
    request.inputs["offset_input"] = request.inputs["input"];
    ASSERT_OK_AND_ASSIGN(const auto given, Run(request));
    EXPECT_TRUE(SameBits(given, implied)) << Describe(request);
  }
}

TEST_P(PackTest, LayersThatDifferNeverShareALaunch) {
  for (const HostRequest& request : InEachType({.channels = 64})) {
    HostRequest scaled = request;
    scaled.attributes["mask_scale"] = 1.0000001;
    EXPECT_NE(KeyOf(scaled), KeyOf(request));
    HostRequest unbiased = request;
    unbiased.inputs.erase("offset_bias");
    EXPECT_NE(KeyOf(unbiased), KeyOf(request));
  }
}

// Half precision would round these offsets to a 32nd of a pixel, or to a quarter.
TEST_P(PackTest, OffsetsAreNotRoundedToHalfPrecision) {
  const ConvCase shape{.channels = 64, .plane = {3, 100}, .offset_sigma = 0.5};
  for (HostRequest request : InEachType(shape)) {
    EditValues(request, "offset_bias", [](size_t index, double& value) {
      if (index < 18 && index % 2 == 1) value = 32;
    });
    EXPECT_OK(RunAndSample(request));
  }
}

TEST_P(PackTest, HugeLogitsSaturateTheMask) {
  for (HostRequest request : InEachType({.channels = 64})) {
    EditValues(request, "offset_bias", [](size_t index, double& value) {
      if (index >= 18 && index % 3 > 0) value = index % 3 == 1 ? 6e4 : -6e4;
    });
    EXPECT_OK(RunAndCheck(request)) << Describe(request);
  }
}

// The pixels whose windows hold the value get offsets that are not finite, and so dead points.
TEST_P(PackTest, AnInfInTheOffsetInputReachesOnlyItsWindows) {
  const ConvCase shape{.images = 2, .channels = 64, .offset_input = true};
  for (int64_t pixel : {0, 6, 24}) {
    for (HostRequest request : InEachType(shape)) {
      HostTensor& guide = request.inputs["offset_input"];
      guide = WithElement(guide, pixel, std::numeric_limits<double>::infinity());
      EXPECT_OK(RunAndCheck(request)) << Describe(request) << " with Inf at " << pixel;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, PackTest, testing::ValuesIn(BackendsOf(kPackOp)), BackendName);

}  // namespace
}  // namespace deformd

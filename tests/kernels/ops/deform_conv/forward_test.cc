#include "kernels/core/error.h"
#include "tests/kernels/ops/deform_conv/conv_case.h"
#include "tests/reference/reference.h"

namespace deformd {
namespace {

constexpr int64_t kSamples = 1000;
constexpr const char* kNoCases = "the forced path does not run on this device";

TEST_P(DeformConvTest, MatchesTheReferenceOnOddShapes) {
  int ran = 0;
  for (int trial = 0; trial < Trials(200); ++trial) {
    const HostRequest request = ConvCase::Odd(random_).Request(random_);
    if (!Supports(request)) continue;
    EXPECT_OK(RunAndCheck(request, {.misalign = trial % 3 == 0})) << Describe(request);
    ++ran;
  }
  if (ran == 0) GTEST_SKIP() << kNoCases;
}

TEST_P(DeformConvTest, MatchesTheReferenceOnModelShapes) {
  int ran = 0;
  for (int trial = 0; trial < Trials(120); ++trial) {
    const HostRequest request = ConvCase::Round(random_).Request(random_);
    if (!Supports(request)) continue;
    SCOPED_TRACE(Describe(request));
    ASSERT_OK_AND_ASSIGN(const auto outputs, Run(request));
    EXPECT_OK(reference::Check(request, outputs, kSamples));
    EXPECT_THAT(outputs.at("output").ToDoubles(),
                testing::Not(testing::Contains(testing::IsNan())));
    ++ran;
  }
  if (ran == 0) GTEST_SKIP() << kNoCases;
}

TEST_P(DeformConvTest, GivesTheSameBitsAloneBatchedAndMisaligned) {
  size_t largest = 0;
  for (int trial = 0; trial < Trials(30); ++trial) {
    ConvCase shape = trial % 2 == 0 ? ConvCase::Round(random_) : ConvCase::Odd(random_);
    const HostRequest first = shape.Request(random_);
    if (!Supports(first)) continue;
    std::vector<HostRequest> requests(trial % 5 == 0 ? 40 : 5);
    for (HostRequest& request : requests) {
      shape.Resize(random_, trial % 5 == 0 ? 8 : 30);
      request = WithWeightsOf(first, shape.Request(random_));
    }
    ASSERT_NO_FATAL_FAILURE(ExpectSameBitsAlone(requests, largest));
  }
  if (largest <= 1) GTEST_SKIP() << kNoCases;
}

TEST_P(DeformConvTest, IsRightInManySmallSlices) {
  for (bool channels_last : {false, true}) {
    const ConvCase shape{.images = 5,
                         .channels = 64,
                         .plane = {23, 31},
                         .out_channels = 24,
                         .offset_groups = 2,
                         .channels_last = channels_last};
    for (const HostRequest& request : InEachType(shape)) {
      ASSERT_OK_AND_ASSIGN(const auto outputs, Run(request, {.plan = {.slice_bytes = 200'000}}));
      EXPECT_OK(reference::Check(request, outputs, 4 * kSamples)) << Describe(request);
    }
  }
}

TEST_P(DeformConvTest, ScratchDoesNotGrowWithTheBatch) {
  const auto scratch_for = [&](int64_t images) -> absl::StatusOr<int64_t> {
    const ByName<TensorSpec> inputs = {{"input", {DType::kFloat32, {images, 64, 100, 100}}},
                                       {"offset", {DType::kFloat32, {images, 18, 98, 98}}},
                                       {"weight", {DType::kFloat32, {64, 64, 3, 3}}}};
    ABSL_ASSIGN_OR_RETURN(const Plan plan, MakePlan("deform_conv2d", inputs, {}, {},
                                                    device().info(), {.path = GetParam().path}));
    ABSL_ASSIGN_OR_RETURN(const auto launch, plan.kernel->Prepare(std::array{&plan.problem}));
    return launch->scratch_bytes();
  };
  if (absl::IsUnimplemented(scratch_for(1).status())) GTEST_SKIP() << kNoCases;
  ASSERT_OK_AND_ASSIGN(const int64_t large, scratch_for(1000));
  ASSERT_OK_AND_ASSIGN(const int64_t huge, scratch_for(20'000));
  EXPECT_EQ(huge, large);
  EXPECT_LE(huge, 2 * PlanOptions().slice_bytes);
}

TEST_P(DeformConvTest, TakesAnEmptyBatch) {
  for (const HostRequest& request : InEachType({.images = 0})) EXPECT_OK(RunAndCheck(request));
}

TEST_P(DeformConvTest, GivesTheBiasForAMapThatIsAllPadding) {
  for (const HostRequest& request : InEachType({.plane = {0, 4}, .padding = {2, 1, 2, 1}})) {
    EXPECT_OK(RunAndCheck(request)) << Describe(request);
  }
}

TEST_P(DeformConvTest, TakesMoreThan65535AlongAnAxis) {
  if (QuickTests()) GTEST_SKIP() << "too large for quick tests";
  const ConvCase thin{.channels = 1, .out_channels = 2, .kernel = {1, 1}, .padding = {}};
  std::vector<ConvCase> shapes(5, thin);
  shapes[0].plane = {1, 70'001};
  shapes[1].plane = {70'001, 1};
  shapes[2].plane = shapes[3].plane = shapes[4].plane = {1, 2};
  shapes[2].images = shapes[3].channels = shapes[4].out_channels = 70'001;
  for (const ConvCase& shape : shapes) {
    for (const HostRequest& request : InEachType(shape)) {
      EXPECT_OK(RunAndCheck(request)) << Describe(request);
    }
  }
}

// Tensor cores truncate as they accumulate, which adds up when all terms have one sign.
TEST_P(DeformConvTest, StaysAccurateOverLongSumsOfOneSign) {
  const ConvCase shape{.channels = 2048, .plane = {9, 9}, .out_channels = 16, .bias = false};
  for (HostRequest request : InEachType(shape)) {
    request.inputs["input"] = random_.Uniform(request.inputs["input"].spec());
    request.inputs["weight"] = random_.Uniform(request.inputs["weight"].spec(), 0, 0.01);
    ASSERT_OK_AND_ASSIGN(const auto outputs, Run(request));
    EXPECT_OK(reference::Check(request, outputs, 100)) << Describe(request);
  }
}

TEST_P(DeformConvTest, Tf32IsWithinItsOwnTolerance) {
  for (HostRequest request : InEachType({.channels = 64, .plane = {12, 9}, .out_channels = 32})) {
    request.attributes["precision"] = "tf32";
    if (!Supports(request)) continue;
    EXPECT_OK(RunAndCheck(request)) << Describe(request);
  }
}

}  // namespace
}  // namespace deformd

#include <cmath>
#include <limits>

#include "kernels/core/tolerance.h"
#include "tests/kernels/ops/deform_conv/conv_case.h"
#include "tests/reference/reference.h"
#include "tests/support/gradient_testing.h"

namespace deformd {
namespace {

using testing::Each;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr const char* kGradients[] = {"grad_input", "grad_offset", "grad_mask", "grad_weight",
                                      "grad_bias"};

constexpr ConvCase kWide{.images = 2, .channels = 64, .out_channels = 64};
constexpr ConvCase kStraddling{
    .images = 2, .channels = 6, .out_channels = 4, .groups = 2, .offset_groups = 3};

using BackwardTest = ConvSuite<struct BackwardTag>;

HostRequest Scaled(HostRequest request, double scale) {
  EditValues(request, "grad_output", [&](size_t, double& value) { value *= scale; });
  return request;
}

// The forward pass that `backward` differentiates, in float64 and with a bias.
HostRequest ForwardOf(const HostRequest& backward) {
  HostRequest forward{.op = kForwardOp, .attributes = backward.attributes};
  forward.attributes.erase("boundary_slope");
  for (const auto& [name, tensor] : backward.inputs) {
    if (name == "grad_output") continue;
    forward.inputs[name] =
        HostTensor::FromDoubles({DType::kFloat64, tensor.shape()}, tensor.ToDoubles());
  }
  const int64_t outputs = forward.inputs["weight"].shape()[0];
  forward.inputs["bias"] =
      HostTensor::FromDoubles({DType::kFloat64, {outputs}}, std::vector<double>(outputs));
  return forward;
}

double Loss(const HostRequest& forward, const HostTensor& grad_output) {
  return Dot(RunOn(*TestDevice(DeviceKind::kCpu).value(), forward)->at("output"), grad_output);
}

// Steps go upwards only: at an integer, -1 included, that is the slope that is defined.
TEST_P(BackwardTest, AgreesWithFiniteDifferences) {
  constexpr double kStep = 1e-7;
  for (const ConvCase& shape : {kWide, kStraddling}) {
    for (HostRequest request : InEachType(shape)) {
      request.attributes["boundary_slope"] = true;
      ASSERT_OK_AND_ASSIGN(const auto gradients, Run(request));
      const HostTensor& grad_output = request.inputs["grad_output"];
      const HostRequest forward = ForwardOf(request);
      for (const auto& [name, tensor] : forward.inputs) {
        const HostTensor direction = random_.Uniform(tensor.spec());
        const std::vector<double> steps = direction.ToDoubles();
        HostRequest moved = forward;
        EditValues(moved, name,
                   [&](size_t index, double& value) { value += kStep * steps[index]; });
        const HostTensor& gradient = gradients.at("grad_" + name);
        EXPECT_NEAR(Dot(gradient, direction),
                    (Loss(moved, grad_output) - Loss(forward, grad_output)) / kStep,
                    (4 * ToleranceOf(gradient.dtype()) + 1e-6) * std::sqrt(Dot(gradient, gradient)))
            << name << " of " << Describe(request);
      }
    }
  }
}

TEST_P(BackwardTest, EverySubsetHasTheBitsOfTheFullSet) {
  ConvCase narrow = kWide;
  narrow.offset_groups = 8;
  narrow.channels_last = true;
  for (const ConvCase& shape : {kWide, narrow, kStraddling}) {
    for (HostRequest request : InEachType(shape)) {
      ASSERT_OK_AND_ASSIGN(const auto all, Run(request));
      for (int subset = 1; subset < 32; subset += QuickTests() ? 7 : 1) {
        ByName<HostTensor> expected;
        request.outputs.clear();
        for (int bit = 0; bit < 5; ++bit) {
          if ((subset >> bit & 1) == 0) continue;
          expected[request.outputs.emplace_back(kGradients[bit])] = all.at(kGradients[bit]);
        }
        ASSERT_OK_AND_ASSIGN(const auto some, Run(request));
        EXPECT_TRUE(SameBits(some, expected)) << "subset " << subset << " of " << Describe(request);
      }
    }
  }
}

TEST_P(BackwardTest, ARequestIgnoresTheValuesAndWishesOfItsBatch) {
  for (const HostRequest& request : InEachType(kWide)) {
    std::vector<HostRequest> requests = {Scaled(request, 200), request, Scaled(request, kInf),
                                         Scaled(request, 1e-3)};
    for (const char* name : kGradients) requests.emplace_back(request).outputs = {name};
    requests.emplace_back(request).attributes["boundary_slope"] = true;
    ConvCase empty = kWide;
    empty.images = 0;
    empty.dtype = request.inputs.at("input").dtype();
    requests.insert(requests.begin() + 1, WithWeightsOf(request, RequestFor(empty)));
    size_t largest = 0;
    ASSERT_NO_FATAL_FAILURE(ExpectSameBitsAlone(requests, largest));
    EXPECT_GT(largest, 1);
  }
}

TEST_P(BackwardTest, TheBoundaryRuleChangesOnlyTheOffsetGradient) {
  for (ConvCase shape : {kWide, kStraddling}) {
    shape.offset_sigma = 0;
    for (HostRequest request : InEachType(shape)) {
      SCOPED_TRACE(Describe(request));
      ASSERT_OK_AND_ASSIGN(auto flat, Run(request));
      EXPECT_OK(reference::Check(request, flat, kSamples));
      request.attributes["boundary_slope"] = true;
      ASSERT_OK_AND_ASSIGN(auto sloped, Run(request));
      EXPECT_OK(reference::Check(request, sloped, kSamples));

      // The first tap of the second pixel lies at (-1, 0).
      EXPECT_EQ(flat.at("grad_offset").ToDoubles()[1], 0);
      EXPECT_NE(sloped.at("grad_offset").ToDoubles()[1], 0);
      flat.erase("grad_offset");
      sloped.erase("grad_offset");
      EXPECT_TRUE(SameBits(flat, sloped));
    }
  }
}

TEST_P(BackwardTest, APointOnTheBoundaryStaysDeadForTheOtherGradients) {
  for (HostRequest request : InEachType(kWide)) {
    request.attributes["boundary_slope"] = true;
    AimAt(request, -1, 2.5);
    Fill(request, "input", kInf);
    ASSERT_OK_AND_ASSIGN(const auto gradients, Run(request));
    for (const char* name : {"grad_input", "grad_mask", "grad_weight"}) {
      EXPECT_THAT(gradients.at(name).ToDoubles(), Each(0)) << name << " of " << Describe(request);
    }
  }
}

TEST_P(BackwardTest, DeadPointsPassNothingOnEvenFromAnInfiniteGradient) {
  for (HostRequest request : InEachType(kWide)) {
    Fill(request, "offset", 100);
    Fill(request, "grad_output", kInf);
    ASSERT_OK_AND_ASSIGN(const auto gradients, Run(request));
    for (const char* name : {"grad_input", "grad_offset", "grad_mask"}) {
      EXPECT_THAT(gradients.at(name).ToDoubles(), Each(0)) << name << " of " << Describe(request);
    }
  }
}

// It may spread within its image, but it must reach what depends on it, and no other image.
void ExpectSpoiltOnlyInTheFirstOfTwoImages(const HostTensor& tensor, const reference::Output& want,
                                           bool has_images) {
  const std::vector<double> got = tensor.ToDoubles();
  const int64_t first_image = has_images ? std::ssize(got) / 2 : std::ssize(got);
  int64_t spoilt = 0;
  for (int64_t index = 0; index < first_image; ++index) {
    if (std::isfinite(want.at(index))) continue;
    ASSERT_FALSE(std::isfinite(got[index])) << "at " << index;
    ++spoilt;
  }
  EXPECT_GT(spoilt, 0);
  std::vector<double> rest;
  for (int64_t index = first_image; index < std::ssize(got); ++index)
    rest.push_back(want.at(index));
  EXPECT_OK(CompareValues(std::span(got).subspan(first_image), rest, ToleranceOf(tensor.dtype())));
}

TEST_P(BackwardTest, AnInfOrNanInGradOutputReachesEveryGradient) {
  for (ConvCase shape : {ConvCase{.images = 2, .channels = 64}, kStraddling}) {
    shape.offset_sigma = 0.3;
    for (double bad : {kInf, kNan}) {
      for (HostRequest request : InEachType(shape)) {
        // In the middle of the first image, where every point is live.
        request.inputs["grad_output"] = WithElement(request.inputs["grad_output"], 3 * 7 + 3, bad);
        ASSERT_OK_AND_ASSIGN(const auto gradients, Run(request));
        ASSERT_OK_AND_ASSIGN(const auto wanted, reference::Evaluate(request));
        for (const auto& [name, want] : wanted) {
          SCOPED_TRACE(name + " of " + Describe(request));
          ExpectSpoiltOnlyInTheFirstOfTwoImages(gradients.at(name), want,
                                                name != "grad_weight" && name != "grad_bias");
        }
      }
    }
  }
}

// The scales keep the results within each type's range.
TEST_P(BackwardTest, VerySmallAndVeryLargeGradientsKeepTheirAccuracy) {
  for (const ConvCase& shape : {kWide, kStraddling}) {
    for (const HostRequest& request : InEachType(shape)) {
      std::array scales = {1e-30, 1e30};
      if (request.inputs.at("input").dtype() == DType::kFloat16) scales = {0x1p-12, 0x1p8};
      if (request.inputs.at("input").dtype() == DType::kFloat64) scales = {1e-200, 1e200};
      for (double scale : scales) {
        EXPECT_OK(RunAndSample(Scaled(request, scale))) << "at scale " << scale;
      }
    }
  }
}

TEST_P(BackwardTest, IsRightAndRepeatableWhenAllPointsMeetInOnePixel) {
  for (int64_t offset_groups : {1, 8}) {
    const ConvCase shape{.images = 2,
                         .channels = 64,
                         .plane = {QuickTests() ? 9 : 40, 48},
                         .offset_groups = offset_groups};
    for (HostRequest request : InEachType(shape)) {
      SCOPED_TRACE(Describe(request));
      AimAt(request, 7.5, 20.5);
      ASSERT_OK_AND_ASSIGN(const auto first, Run(request));
      EXPECT_OK(reference::Check(request, first, kSamples));
      ASSERT_OK_AND_ASSIGN(const auto second, Run(request));
      EXPECT_TRUE(SameBits(first, second));
    }
  }
}

// A mean loss gives every output the same gradient, so rounding errors do not cancel.
TEST_P(BackwardTest, StaysAccurateOverManyPixelsOfOneSign) {
  if (QuickTests()) GTEST_SKIP() << "too large for quick tests";
  for (HostRequest request : InEachType({.images = 3, .plane = {150, 200}})) {
    Fill(request, "grad_output", 0.1);
    request.inputs["input"] = random_.Uniform(request.inputs["input"].spec());
    request.outputs = {"grad_weight", "grad_bias"};
    EXPECT_OK(RunAndSample(request));
  }
}

INSTANTIATE_TEST_SUITE_P(, BackwardTest, testing::ValuesIn(BackendsOf(kBackwardOp)), BackendName);

}  // namespace
}  // namespace deformd

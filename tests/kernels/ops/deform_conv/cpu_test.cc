// What the CPU path does differently from one machine to the next.

#include <absl/cleanup/cleanup.h>
#include <hwy/targets.h>

#include "kernels/core/error.h"
#include "tests/kernels/ops/deform_conv/conv_case.h"

namespace deformd {
namespace {

class CpuConvTest : public testing::Test {
 protected:
  absl::Status RunAndCheck(Device& device, const ConvCase& shape, const char* op = kForwardOp) {
    const HostRequest request = shape.Request(random_, op);
    ABSL_ASSIGN_OR_RETURN(const auto outputs, RunOn(device, request));
    return CheckSample(request, outputs, request.op == kForwardOp ? 300 : 50);
  }

  RandomTensors random_{7};
};

TEST_F(CpuConvTest, IsRightWithEachInstructionSet) {
  const absl::Cleanup restore = [] { hwy::DisableTargets(0); };
  for (int64_t best : {HWY_AVX2, HWY_SSE2}) {
    // Highway gives better targets lower bits.
    hwy::DisableTargets(best - 1);
    for (int trial = 0; trial < Trials(60); ++trial) {
      const ConvCase shape = trial % 6 == 0 ? ConvCase::Round(random_) : ConvCase::Odd(random_);
      for (const char* op : {kForwardOp, kBackwardOp, kPackOp}) {
        EXPECT_OK(RunAndCheck(*TestDevice(DeviceKind::kCpu).value(), shape, op))
            << hwy::TargetName(best);
      }
    }
  }
}

TEST_F(CpuConvTest, IsRightHoweverThreadsShareTheOutputChannels) {
  for (int threads : {1, 5, 16}) {
    ASSERT_OK_AND_ASSIGN(const auto device,
                         OpenDevice("cpu", {.threads = threads, .pooling = false}));
    for (int64_t groups : {1, 3, 48}) {
      for (int64_t side : {2, 11}) {
        EXPECT_OK(RunAndCheck(*device, {.channels = 192,
                                        .plane = {side, side},
                                        .out_channels = 624,
                                        .groups = groups,
                                        .offset_groups = 2}))
            << threads << " threads";
      }
    }
  }
}

TEST_F(CpuConvTest, BackwardAndPackGiveTheSameBitsWithAnyThreadsAndSlices) {
  for (int trial = 0; trial < Trials(24); ++trial) {
    const ConvCase shape = trial % 3 > 0 ? ConvCase::Round(random_) : ConvCase::Odd(random_);
    const HostRequest request = shape.Request(random_, trial % 2 == 0 ? kBackwardOp : kPackOp);
    ASSERT_OK_AND_ASSIGN(const auto single, OpenDevice("cpu", {.threads = 1}));
    ASSERT_OK_AND_ASSIGN(const auto expected,
                         RunOn(*single, request, {.plan = {.slice_bytes = 1}}));
    for (int threads : {3, 16}) {
      ASSERT_OK_AND_ASSIGN(const auto device, OpenDevice("cpu", {.threads = threads}));
      ASSERT_OK_AND_ASSIGN(const auto outputs, RunOn(*device, request));
      EXPECT_TRUE(SameBits(outputs, expected)) << threads << " threads, " << Describe(request);
    }
  }
}

}  // namespace
}  // namespace deformd

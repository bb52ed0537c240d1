// What the CPU path does differently from one machine to the next.

#include <algorithm>
#include <cmath>

#include <absl/cleanup/cleanup.h>
#include <hwy/targets.h>

#include "kernels/core/error.h"
#include "tests/kernels/ops/deform_conv/conv_case.h"
#include "tests/reference/reference.h"

namespace deformd {
namespace {

class CpuConvTest : public testing::Test {
 protected:
  absl::Status RunAndCheck(Device& device, const ConvCase& shape) {
    const HostRequest request = shape.Request(random_);
    ABSL_ASSIGN_OR_RETURN(const auto batch, DeviceBatch::Create(device, {&request, 1}));
    ABSL_RETURN_IF_ERROR(batch->Enqueue());
    ABSL_ASSIGN_OR_RETURN(const auto outputs, batch->Download(0));
    // Outputs start as NaN, so this finds any that the sample misses and no thread wrote.
    EXPECT_EQ(std::ranges::count_if(outputs.at("output").ToDoubles(),
                                    [](double value) { return std::isnan(value); }),
              0);
    return WithContext(Describe(request), reference::Check(request, outputs, 300).status());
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
      EXPECT_OK(RunAndCheck(*TestDevice(DeviceKind::kCpu).value(), shape)) << hwy::TargetName(best);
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

}  // namespace
}  // namespace deformd

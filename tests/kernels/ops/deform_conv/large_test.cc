#include <algorithm>

#include "kernels/runtime/parallel.h"
#include "tests/kernels/ops/deform_conv/conv_case.h"
#include "tests/reference/reference.h"

namespace deformd {
namespace {

// Drawing billions of values would take minutes. A prime period shows wrong strides as well.
HostTensor Repeating(const TensorSpec& spec, RandomTensors& random) {
  const HostTensor period = random.Normal({spec.dtype, {1'000'003}});
  HostTensor tensor(spec);
  for (std::span<std::byte> rest = tensor.bytes(); !rest.empty();) {
    const size_t count = std::min(rest.size(), period.bytes().size());
    std::ranges::copy(period.bytes().first(count), rest.begin());
    rest = rest.subspan(count);
  }
  return tensor;
}

TEST_P(DeformConvTest, IndexesMoreThan2To31Elements) {
  if (QuickTests()) GTEST_SKIP() << "too large for quick tests";
  if (device().device_usage().limit < int64_t{24} << 30) GTEST_SKIP() << "needs 24 GiB of memory";
  constexpr DType kHalf = DType::kFloat16;
  constexpr int64_t kSide = 4100;
  HostRequest request{.op = "deform_conv2d"};
  request.inputs["weight"] = random_.Normal({kHalf, {128, 128, 1, 1}}, 0.1);
  request.inputs["offset"] = Repeating({kHalf, {1, 2, kSide, kSide}}, random_);
  request.inputs["input"] = HostTensor({kHalf, {1, 128, kSide, kSide}}, nullptr);
  if (!Supports(request)) GTEST_SKIP() << "the forced path does not take float16";
  request.inputs["input"] = Repeating(request.inputs["input"].spec(), random_);
  ASSERT_OK_AND_ASSIGN(const auto outputs, Run(request));
  EXPECT_OK(reference::Check(request, outputs, 4096));
}

// Its columns would have more than 2^31 elements.
TEST_P(GivenOffsetsTest, TakesAFullHdFrameWithSixteenOffsetGroups) {
  if (QuickTests()) GTEST_SKIP() << "too large for quick tests";
  if (device().info().kind == DeviceKind::kCpu || device().device_usage().limit < int64_t{12}
                                                                                      << 30) {
    GTEST_SKIP() << "needs a GPU with 12 GiB of memory";
  }
  HostRequest request = RequestFor({.dtype = DType::kFloat16,
                                    .images = 0,
                                    .channels = 128,
                                    .plane = {1080, 1920},
                                    .out_channels = 64,
                                    .offset_groups = 16});
  if (!Supports(request)) GTEST_SKIP() << "the forced path does not take this layer";
  for (auto& [name, tensor] : request.inputs) {
    if (TensorSpec spec = tensor.spec(); spec.shape[0] == 0) {
      spec.shape[0] = 1;
      tensor = Repeating(spec, random_);
    }
  }
  ASSERT_OK_AND_ASSIGN(const auto outputs, Run(request));
  const int count = static_cast<int>(outputs.size());
  ParallelFor(count, count, [&](int64_t index, int /*thread*/) {
    HostRequest one = request;
    one.outputs = {std::next(outputs.begin(), index)->first};
    EXPECT_OK(reference::Check(one, outputs, 4096));
  });
}

}  // namespace
}  // namespace deformd

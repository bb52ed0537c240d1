// What every device promises, with its pools on and off.

#include "kernels/runtime/device.h"

#include <algorithm>
#include <thread>

#include "tests/support/op_testing.h"

namespace deformd {
namespace {

constexpr int64_t kLimit = int64_t{64} << 20;
constexpr absl::StatusCode kExhausted = absl::StatusCode::kResourceExhausted;

class DeviceTest : public testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  void SetUp() override {
    const auto& [name, pooling] = GetParam();
    auto opened =
        OpenDevice(name, {.host_bytes = kLimit, .device_bytes = kLimit, .pooling = pooling});
    if (!opened.ok()) {
      SkipWithoutDevice(opened.status());
      return;
    }
    device_ = *std::move(opened);
    ASSERT_OK_AND_ASSIGN(stream_, device_->CreateStream());
  }

  std::unique_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
};

TEST_P(DeviceTest, CopiesAndFillsInOrder) {
  const std::string text = "0123456789";
  ASSERT_OK_AND_ASSIGN(const Buffer first, device_->Allocate(10, *stream_));
  ASSERT_OK_AND_ASSIGN(const Buffer second, device_->Allocate(10, *stream_));
  ASSERT_OK_AND_ASSIGN(const Buffer host, device_->AllocateHost(10));
  ASSERT_OK(stream_->Copy(first.data(), text.data(), 10));
  ASSERT_OK(stream_->Fill(first.data() + 3, 'x', 4));
  ASSERT_OK(stream_->Copy(second.data(), first.data(), 10));
  ASSERT_OK(stream_->Copy(host.data(), second.data(), 10));
  ASSERT_OK(stream_->Synchronize());
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(host.data()), 10), "012xxxx789");
}

TEST_P(DeviceTest, TakesEmptyBuffers) {
  ASSERT_OK_AND_ASSIGN(const Buffer empty, device_->Allocate(0, *stream_));
  ASSERT_OK_AND_ASSIGN(const Buffer host, device_->AllocateHost(0));
  EXPECT_OK(stream_->Fill(empty.data(), 1, 0));
  EXPECT_OK(stream_->Copy(host.data(), empty.data(), 0));
  EXPECT_EQ(device_->device_usage().in_use, 0);
}

TEST_P(DeviceTest, AlignsBuffers) {
  std::vector<Buffer> buffers;
  for (int64_t bytes : {1, 3, 257, 100'001, 5'000'001}) {
    ASSERT_OK_AND_ASSIGN(buffers.emplace_back(), device_->Allocate(bytes, *stream_));
    ASSERT_OK_AND_ASSIGN(buffers.emplace_back(), device_->AllocateHost(bytes));
    EXPECT_EQ(buffers.back().size(), bytes);
  }
  for (const Buffer& buffer : buffers) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % kBufferAlignment, 0);
  }
}

TEST_P(DeviceTest, RefusesPastTheLimitAndRecovers) {
  ASSERT_OK_AND_ASSIGN(Buffer all, device_->Allocate(kLimit, *stream_));
  EXPECT_THAT(device_->Allocate(1, *stream_).status(), FailsWith(kExhausted, "no room"));
  EXPECT_THAT(device_->device_usage(), testing::FieldsAre(kLimit, testing::Ge(kLimit), kLimit));
  all = Buffer();
  EXPECT_EQ(device_->device_usage().in_use, 0);
  EXPECT_OK(device_->Allocate(kLimit / 2, *stream_));
  EXPECT_THAT(device_->AllocateHost(kLimit + 1).status(), FailsWith(kExhausted, "no room"));
  EXPECT_EQ(device_->host_usage().in_use, 0);
}

TEST_P(DeviceTest, AnEventOrdersTwoStreamsAndTimesTheWork) {
  constexpr int64_t kBytes = kLimit / 4;
  ASSERT_OK_AND_ASSIGN(const auto other, device_->CreateStream());
  ASSERT_OK_AND_ASSIGN(const auto start, device_->CreateEvent());
  ASSERT_OK_AND_ASSIGN(const auto filled, device_->CreateEvent());
  ASSERT_OK_AND_ASSIGN(const Buffer buffer, device_->Allocate(kBytes, *stream_));
  ASSERT_OK_AND_ASSIGN(const Buffer last, device_->AllocateHost(1));
  ASSERT_OK(stream_->Record(*start));
  for (uint8_t value = 1; value <= 20; ++value) {
    ASSERT_OK(stream_->Fill(buffer.data(), value, kBytes));
  }
  ASSERT_OK(stream_->Record(*filled));
  ASSERT_OK(other->Wait(*filled));
  ASSERT_OK(other->Copy(last.data(), buffer.data() + kBytes - 1, 1));
  ASSERT_OK(other->Synchronize());
  EXPECT_EQ(*last.data(), std::byte{20});

  ASSERT_OK(filled->Synchronize());
  ASSERT_OK_AND_ASSIGN(const absl::Duration elapsed, filled->Since(*start));
  EXPECT_GT(elapsed, absl::ZeroDuration());
}

TEST_P(DeviceTest, ThreadsGetBuffersOfTheirOwn) {
  const auto work = [&](uint8_t mark) {
    ASSERT_OK_AND_ASSIGN(const auto stream, device_->CreateStream());
    for (int round = 0; round < Trials(50); ++round) {
      ASSERT_OK_AND_ASSIGN(const Buffer buffer, device_->Allocate(4096, *stream));
      ASSERT_OK_AND_ASSIGN(const Buffer host, device_->AllocateHost(4096));
      ASSERT_OK(stream->Fill(buffer.data(), mark, 4096));
      ASSERT_OK(stream->Copy(host.data(), buffer.data(), 4096));
      ASSERT_OK(stream->Synchronize());
      ASSERT_EQ(std::count(host.data(), host.data() + 4096, std::byte{mark}), 4096);
    }
  };
  {
    const std::jthread threads[] = {std::jthread(work, 1), std::jthread(work, 2),
                                    std::jthread(work, 3)};
  }
  EXPECT_EQ(device_->device_usage().in_use, 0);
  EXPECT_EQ(device_->host_usage().in_use, 0);
}

INSTANTIATE_TEST_SUITE_P(, DeviceTest,
                         testing::Combine(testing::Values("cpu", "cuda"), testing::Bool()),
                         [](const auto& info) {
                           return std::get<0>(info.param) +
                                  (std::get<1>(info.param) ? "_pooled" : "_unpooled");
                         });

TEST(OpenDeviceTest, NamesWhatIsWrongWithAName) {
  for (const char* name : {"gpu", "", "cuda:", "cuda:-1", "cuda:one"}) {
    EXPECT_THAT(OpenDevice(name).status(), IsInvalid(name, "auto, cpu, cuda or cuda:N"));
  }
  EXPECT_THAT(OpenDevice("cuda:999").status(),
              FailsWith(absl::StatusCode::kFailedPrecondition, "no GPU is usable"));
}

TEST(OpenDeviceTest, AutoTakesAGpuExactlyWhenOneWorks) {
  ASSERT_OK_AND_ASSIGN(const auto device, OpenDevice("auto"));
  EXPECT_EQ(device->info().id, TestDevice(DeviceKind::kCuda).ok() ? "cuda:0" : "cpu");
}

}  // namespace
}  // namespace deformd

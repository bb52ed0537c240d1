// What an engine does when its device hangs or breaks.

#include <semaphore>
#include <set>

#include "client/workloads/samples.h"
#include "kernels/core/error.h"
#include "kernels/ops/registry.h"
#include "server/lifecycle/self_check.h"
#include "tests/server/support/engine_fixture.h"

namespace deformd::server {
namespace {

auto IsLost(const char* cause) {
  return FailsWith(absl::StatusCode::kUnavailable, "the device is lost", cause);
}

// A CPU that passes for sound until a test says otherwise.
class FrailDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<FrailStream>(*this);
  }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override { return cpu_->CreateEvent(); }
  absl::StatusOr<Buffer> Allocate(int64_t bytes, Stream& stream) override {
    return cpu_->Allocate(bytes, stream);
  }
  absl::StatusOr<Buffer> AllocateHost(int64_t bytes) override {
    ABSL_ASSIGN_OR_RETURN(Buffer buffer, cpu_->AllocateHost(bytes));
    if (corrupts && bytes > 64) unfinished_.emplace_back(buffer.data(), bytes);
    return buffer;
  }
  PoolUsage device_usage() const override { return cpu_->device_usage(); }
  PoolUsage host_usage() const override { return cpu_->host_usage(); }

  void PassForAGpu() { info_.kind = DeviceKind::kCuda; }

  std::atomic<bool> broken = false;  // Every wait fails, as after a CUDA kernel's fault.
  bool corrupts = false;  // Every wait succeeds, and leaves rubbish in the host's memory.

 private:
  class FrailStream final : public Stream {
   public:
    explicit FrailStream(FrailDevice& device) : device_(device) {}

    absl::Status Copy(void* to, const void* from, int64_t bytes) override {
      return cpu_->Copy(to, from, bytes);
    }
    absl::Status Fill(void* to, uint8_t value, int64_t bytes) override {
      return cpu_->Fill(to, value, bytes);
    }
    absl::Status Record(Event& event) override { return cpu_->Record(event); }
    absl::Status Wait(const Event& event) override { return cpu_->Wait(event); }
    absl::Status Synchronize() override { return device_.Synchronize(); }

   private:
    FrailDevice& device_;
    const std::unique_ptr<Stream> cpu_ = device_.cpu_->CreateStream().value();
  };

  absl::Status Synchronize() {
    if (corrupts) {
      for (const auto& bytes : std::exchange(unfinished_, {}))
        std::ranges::fill(bytes, std::byte{64});
    }
    return broken ? absl::InternalError("an illegal address") : absl::OkStatus();
  }

  const std::unique_ptr<Device> cpu_ = OpenDevice("cpu", {.threads = 1}).value();
  DeviceInfo info_ = cpu_->info();
  std::vector<std::span<std::byte>> unfinished_;
};

std::counting_semaphore<> losses(0);

class Watch : public testing::Test {
 protected:
  void Start(EngineOptions options = {}) {
    options.watch.on_loss = [] { losses.release(); };
    engine_ = Engine::Create(device_, nobody_, options).value();
  }

  FutureReply Send(const Append& call) {
    return Submit(*engine_, Fill(*engine_, call.MakePlan(), call.Inputs(), Weights::kBytes));
  }

  FrailDevice device_;
  Observer nobody_;
  std::unique_ptr<Engine> engine_;
};

TEST_F(Watch, AHungLaunchFailsEveryRequestWhileItStillHangs) {
  Start({.watch = {.hang_timeout = absl::Milliseconds(20)}});
  std::promise<void> released;
  FutureReply running = Send({.on_launch = [end = released.get_future().share()] { end.wait(); }});
  FutureReply queued = Send({});
  EXPECT_THAT(running.get(), IsLost("has not ended after 20ms"));
  EXPECT_THAT(queued.get(), IsLost("20ms"));
  losses.acquire();
  released.set_value();
  EXPECT_THAT(Send({}).get(), IsLost("20ms"));
  EXPECT_GE(engine_->watch().busy_time(), absl::Milliseconds(20));
}

TEST_F(Watch, AnErrorThatSticksLosesTheDevice) {
  Start();
  std::promise<void> released;
  FutureReply running = Send({.on_launch = [this, end = released.get_future().share()] {
    end.wait();
    device_.broken = true;
  }});
  FutureReply queued = Send({});
  released.set_value();
  EXPECT_THAT(running.get(), IsLost("an illegal address"));
  EXPECT_THAT(queued.get(), IsLost("an illegal address"));
  losses.acquire();
}

TEST_F(Watch, AnIdleGpuIsWatchedToo) {
  device_.PassForAGpu();
  Start();
  device_.broken = true;
  losses.acquire();
  EXPECT_THAT(engine_->watch().status(), IsLost("an illegal address"));
}

TEST_F(Watch, AnErrorThatPassesFailsOneRequest) {
  Start();
  EXPECT_THAT(Send({.breaks_launch = true}).get(), FailsWith(absl::StatusCode::kInternal));
  EXPECT_OK(Send({}).get());
  EXPECT_OK(engine_->watch().status());
  const absl::Duration busy = engine_->watch().busy_time();
  EXPECT_GT(busy, absl::ZeroDuration());
  EXPECT_EQ(engine_->watch().busy_time(), busy);
}

TEST(SelfCheck, HasASampleForEveryOperator) {
  std::set<std::string, std::less<>> sampled;
  for (const HostRequest& sample : SampleRequests(DType::kFloat32)) sampled.insert(sample.op);
  for (const Operator& op : Operators())
    EXPECT_TRUE(sampled.contains(op.schema.name)) << op.schema.name;
}

TEST(SelfCheck, PassesOnlyASoundDevice) {
  FrailDevice device;
  EXPECT_GE(RunSelfCheck(device).value_or(0), 27);
  device.corrupts = true;
  EXPECT_THAT(RunSelfCheck(device),
              FailsWith(absl::StatusCode::kDataLoss, "the self-check failed"));
  device.corrupts = false;
  device.broken = true;
  EXPECT_THAT(RunSelfCheck(device), IsLost("the self-check failed"));
}

}  // namespace
}  // namespace deformd::server

#include "tests/server/support/fake_gpu.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include <gtest/gtest.h>

#include "kernels/core/error.h"
#include "kernels/runtime/backends.h"

namespace deformd::server {
namespace {

constexpr uint8_t kRubbish = 0xab;

// The memory that work may touch at this moment.
class LiveMemory {
 public:
  void Add(std::byte* data, int64_t bytes) {
    std::memset(data, kRubbish, bytes);
    const std::scoped_lock lock(mutex_);
    ends_[data] = data + bytes;
  }

  void Remove(const std::byte* data) {
    const std::scoped_lock lock(mutex_);
    ends_.erase(data);
  }

  bool Check(const void* data, int64_t bytes) {
    const auto* const start = static_cast<const std::byte*>(data);
    const std::scoped_lock lock(mutex_);
    const auto after = ends_.upper_bound(start);
    if (after != ends_.begin() && start + bytes <= std::prev(after)->second) return true;
    ADD_FAILURE() << "queued work touches " << bytes << " bytes that are in no live buffer";
    return false;
  }

 private:
  std::mutex mutex_;
  std::map<const std::byte*, const std::byte*> ends_;
};

class FakeEvent final : public Event {
 public:
  absl::Status Synchronize() override { return reached ? absl::OkStatus() : stream->Synchronize(); }

  absl::StatusOr<absl::Duration> Since(const Event& start) const override {
    EXPECT_TRUE(reached && static_cast<const FakeEvent&>(start).reached);
    return absl::Microseconds(1);
  }

  Stream* stream = nullptr;
  bool reached = true;
};

// It has no lock, so ThreadSanitizer sees two threads that use one stream at once.
class FakeStream final : public Stream {
 public:
  explicit FakeStream(LiveMemory& memory) : memory_(memory) {}
  ~FakeStream() override { RunQueued(); }

  void Queue(std::function<void()> work) { queued_.push_back(std::move(work)); }

  absl::Status Copy(void* to, const void* from, int64_t bytes) override {
    Queue([=, this] {
      if (bytes > 0 && memory_.Check(to, bytes) && memory_.Check(from, bytes)) {
        std::memcpy(to, from, bytes);
      }
    });
    return absl::OkStatus();
  }

  absl::Status Fill(void* to, uint8_t value, int64_t bytes) override {
    Queue([=, this] {
      if (bytes > 0 && memory_.Check(to, bytes)) std::memset(to, value, bytes);
    });
    return absl::OkStatus();
  }

  absl::Status Record(Event& event) override {
    auto& mark = static_cast<FakeEvent&>(event);
    mark.stream = this;
    mark.reached = false;
    Queue([&mark] { mark.reached = true; });
    return absl::OkStatus();
  }

  absl::Status Wait(const Event& /*event*/) override {
    return absl::UnimplementedError("the fake GPU cannot order one stream after another");
  }

  absl::Status Synchronize() override {
    RunQueued();
    return absl::OkStatus();
  }

 private:
  void RunQueued() {
    for (const std::function<void()>& work : std::exchange(queued_, {})) work();
  }

  LiveMemory& memory_;
  std::vector<std::function<void()>> queued_;
};

class FakeGpu final : public Device {
 public:
  explicit FakeGpu(const DeviceOptions& options)
      : host_(OpenCpuDevice(options)), limit_(options.device_bytes) {}

  ~FakeGpu() override {
    EXPECT_EQ(in_use_, 0);
    EXPECT_EQ(host_->host_usage().in_use, 0);
  }

  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<FakeStream>(memory_);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return std::make_unique<FakeEvent>();
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes, Stream& stream) override {
    if (bytes == 0) return Buffer();
    if (in_use_.fetch_add(bytes) + bytes > limit_) {
      in_use_ -= bytes;
      return absl::ResourceExhaustedError("the fake GPU is full");
    }
    auto& owner = static_cast<FakeStream&>(stream);
    auto* const data = new std::byte[bytes];
    owner.Queue([=, this] { memory_.Add(data, bytes); });
    return Buffer(data, bytes, [this, bytes, &owner](std::byte* block) {
      in_use_ -= bytes;
      owner.Queue([this, block] {
        memory_.Remove(block);
        delete[] block;
      });
    });
  }

  absl::StatusOr<Buffer> AllocateHost(int64_t bytes) override {
    ABSL_ASSIGN_OR_RETURN(Buffer pooled, host_->AllocateHost(bytes));
    if (bytes == 0) return pooled;
    std::byte* const data = pooled.data();
    memory_.Add(data, bytes);
    return Buffer(data, bytes,
                  [this, pooled = std::move(pooled)](std::byte* block) { memory_.Remove(block); });
  }

  PoolUsage device_usage() const override { return {in_use_, in_use_, limit_}; }
  PoolUsage host_usage() const override { return host_->host_usage(); }

 private:
  const DeviceInfo info_{.kind = DeviceKind::kCuda, .id = "fake", .model = "fake", .processors = 1};
  const std::unique_ptr<Device> host_;
  const int64_t limit_;
  std::atomic<int64_t> in_use_ = 0;
  LiveMemory memory_;
};

}  // namespace

std::unique_ptr<Device> OpenFakeGpu(const DeviceOptions& options) {
  return std::make_unique<FakeGpu>(options);
}

}  // namespace deformd::server

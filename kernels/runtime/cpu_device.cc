#include <algorithm>
#include <chrono>
#include <new>

#include <absl/strings/str_cat.h>

#include "kernels/runtime/backends.h"
#include "kernels/runtime/host_pool.h"

namespace deformd {
namespace {

class CpuEvent final : public Event {
 public:
  void Record() { time_ = std::chrono::steady_clock::now(); }

  absl::Status Synchronize() override { return absl::OkStatus(); }

  absl::StatusOr<absl::Duration> Since(const Event& start) const override {
    return absl::FromChrono(time_ - static_cast<const CpuEvent&>(start).time_);
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

class CpuStream final : public Stream {
 public:
  absl::Status Copy(void* to, const void* from, int64_t bytes) override {
    std::copy_n(static_cast<const uint8_t*>(from), bytes, static_cast<uint8_t*>(to));
    return absl::OkStatus();
  }

  absl::Status Fill(void* to, uint8_t value, int64_t bytes) override {
    std::fill_n(static_cast<uint8_t*>(to), bytes, value);
    return absl::OkStatus();
  }

  absl::Status Record(Event& event) override {
    static_cast<CpuEvent&>(event).Record();
    return absl::OkStatus();
  }

  absl::Status Wait(const Event& /*event*/) override { return absl::OkStatus(); }
  absl::Status Synchronize() override { return absl::OkStatus(); }
};

constexpr std::align_val_t kAlignment{kBufferAlignment};

constexpr HostPool::Source kHeap = {
    .allocate =
        [](int64_t bytes) {
          return static_cast<std::byte*>(::operator new(bytes, kAlignment, std::nothrow));
        },
    .free = [](std::byte* data) { ::operator delete(data, kAlignment); },
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options)
      : info_{.kind = DeviceKind::kCpu,
              .id = "cpu",
              .model = absl::StrCat(options.threads, "-thread CPU"),
              .processors = options.threads},
        pool_(kHeap, options.host_bytes, options.pooling) {}

  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<CpuStream>();
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return std::make_unique<CpuEvent>();
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes, Stream& /*stream*/) override {
    return pool_.Allocate(bytes);
  }

  absl::StatusOr<Buffer> AllocateHost(int64_t bytes) override { return pool_.Allocate(bytes); }

  PoolUsage device_usage() const override { return pool_.usage(); }
  PoolUsage host_usage() const override { return pool_.usage(); }

 private:
  const DeviceInfo info_;
  HostPool pool_;
};

}  // namespace

std::unique_ptr<Device> OpenCpuDevice(const DeviceOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace deformd

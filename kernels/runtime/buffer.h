#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <absl/functional/any_invocable.h>

namespace deformd {

// Every buffer starts at a multiple of this.
inline constexpr int64_t kBufferAlignment = 256;

// Uninitialised host or device memory, returned to its source when destroyed.
class Buffer {
 public:
  using Release = absl::AnyInvocable<void(std::byte*)>;

  Buffer() = default;
  Buffer(std::byte* data, int64_t size, Release release)
      : data_(data), size_(size), release_(std::move(release)) {}
  Buffer(Buffer&& other) noexcept { Swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).Swap(*this);
    return *this;
  }
  ~Buffer() {
    if (release_) release_(data_);
  }

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  void Swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    release_.swap(other.release_);
  }

  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  Release release_;
};

struct PoolUsage {
  int64_t in_use = 0;    // In buffers that are alive.
  int64_t reserved = 0;  // In those and in the ones kept for reuse.
  int64_t limit = 0;
};

}  // namespace deformd

#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/portable.h"
#include "kernels/runtime/buffer.h"

namespace deformd {

// An array's place in a buffer that does not exist yet.
template <typename T = std::byte>
struct Region {
  int64_t offset = 0;

  T* In(std::byte* buffer) const { return reinterpret_cast<T*>(buffer + offset); }
  const T* In(const std::byte* buffer) const { return reinterpret_cast<const T*>(buffer + offset); }
};

// Lays out a buffer and sizes it in one pass, so that the two cannot drift apart.
class BufferLayout {
 public:
  template <typename T = std::byte>
  Region<T> Add(int64_t count) {
    const Region<T> region{RoundUp(bytes_, kBufferAlignment)};
    bytes_ = region.offset + count * static_cast<int64_t>(sizeof(T));
    return region;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace deformd

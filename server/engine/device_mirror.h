#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "kernels/ops/buffer_layout.h"
#include "kernels/runtime/device.h"

namespace deformd::server {

// A batch's host buffers as its kernels see them: copies in one device allocation, or on a CPU
// the buffers themselves.
class DeviceMirror {
 public:
  enum Direction : uint8_t { kUp = 1, kDown = 2, kBoth = kUp | kDown };

  DeviceMirror(Device& device, Stream& stream)
      : device_(device), stream_(stream), in_place_(device.info().kind == DeviceKind::kCpu) {}

  // A buffer that is added again is still copied once.
  void Add(const Buffer& host, Direction direction);

  // After the last Add.
  absl::Status Allocate();

  // Queues the copies in one direction.
  absl::Status Copy(Direction direction);

  // The device's address for one inside an added buffer; null for null.
  std::byte* Translate(std::byte* host) const;

  int64_t bytes(Direction direction) const;

 private:
  struct Block {
    Region<> region;
    int64_t bytes;
    Direction direction;
  };

  Device& device_;
  Stream& stream_;
  const bool in_place_;
  std::map<std::byte*, Block> blocks_;  // By host address.
  BufferLayout layout_;
  Buffer memory_;
};

}  // namespace deformd::server

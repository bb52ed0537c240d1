#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

#include "kernels/runtime/device.h"

namespace deformd::server {

enum class RegionKind : uint8_t { kSystem, kCuda };

// A range of a client's memory.
struct RegionSpec {
  RegionKind kind = RegionKind::kSystem;
  std::string key = {};  // A name for shm_open, or the bytes of a cudaIpcMemHandle_t.
  int64_t offset = 0;
  int64_t bytes = 0;
};

// A client's memory, opened by the server. Thread-safe.
//
// Kernels use a CUDA region in place. A system region is never mapped, only copied from and to, so
// whatever its client does to it can neither crash the server nor change what a kernel has checked.
class SharedRegion {
 public:
  static absl::StatusOr<std::unique_ptr<SharedRegion>> Open(RegionSpec spec,
                                                            const DeviceInfo& device);

  // A CUDA region, whose range lies within `memory`.
  SharedRegion(RegionSpec spec, Buffer memory)
      : spec_(std::move(spec)), memory_(std::move(memory)) {}
  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;
  ~SharedRegion();

  const RegionSpec& spec() const { return spec_; }

  // For a CUDA region.
  std::byte* device_data() const { return memory_.data() + spec_.offset; }

  // For a system region. Their errors continue "input 'mask' ".
  absl::Status Read(int64_t offset, std::span<std::byte> bytes) const;
  absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const;

 private:
  // The size of the whole object or allocation.
  absl::StatusOr<int64_t> Measure() const;

  const RegionSpec spec_;
  const Buffer memory_;
  int file_ = -1;
};

}  // namespace deformd::server

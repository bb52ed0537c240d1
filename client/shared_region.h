#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "client/options.h"
#include "client/request.h"

namespace deformd {

namespace transport {
class RegionLink;
}  // namespace transport

// Memory that a server on this host reads inputs from and writes outputs to, so that they do not
// cross the socket. It serves any Client of that server, until the server stops.
class SharedRegion {
 public:
  // New POSIX shared memory, which the server must be the same user or root to open.
  static absl::StatusOr<std::unique_ptr<SharedRegion>> InSystemMemory(
      const std::string& address, int64_t bytes, const ClientOptions& options = {});

  // The caller's memory on the server's GPU, from cudaMalloc or CudaMemory. It outlives the region.
  static absl::StatusOr<std::unique_ptr<SharedRegion>> InCudaMemory(
      const std::string& address, void* data, int64_t bytes, const ClientOptions& options = {});

  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;

  // Waits until the server has ended the last request that uses the memory.
  ~SharedRegion();

  // A device address for CUDA memory.
  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

  RegionRange Range(int64_t offset, int64_t bytes) const;

 private:
  SharedRegion(void* data, int64_t size, bool mapped);

  std::byte* const data_;
  const int64_t size_;
  const bool mapped_;
  std::unique_ptr<transport::RegionLink> link_;
};

}  // namespace deformd

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

#include <absl/status/statusor.h>

#include "kernels/runtime/buffer.h"

namespace deformd {

// Keeps released blocks for reuse, since pinning or faulting in fresh pages costs more than
// copying into them. Thread-safe; outlives its buffers.
class HostPool {
 public:
  struct Source {
    std::byte* (*allocate)(int64_t bytes);  // Null when there is no memory.
    void (*free)(std::byte* data);
  };

  // Without `pooling`, each buffer is its own exact allocation, so sanitizers see overruns.
  HostPool(Source source, int64_t limit, bool pooling);
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;
  ~HostPool();

  // What a buffer of `bytes` counts against the limit: at most a quarter more.
  static int64_t BlockSize(int64_t bytes);

  // RESOURCE_EXHAUSTED if the buffers alive leave no room.
  absl::StatusOr<Buffer> Allocate(int64_t bytes);

  PoolUsage usage() const;

 private:
  absl::StatusOr<std::byte*> Acquire(int64_t size);
  void Release(std::byte* block, int64_t size);

  const Source source_;
  const bool pooling_;
  mutable std::mutex mutex_;
  PoolUsage usage_;
  std::atomic<int64_t> leaving_ = 0;         // Evicted, but not yet back with the source.
  std::multimap<int64_t, std::byte*> idle_;  // By size.
};

}  // namespace deformd

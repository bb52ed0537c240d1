#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>

#include "kernels/runtime/device.h"
#include "server/engine/lru_cache.h"

namespace deformd::server {

// Weights in the form that launches read, in device memory that every stream may use. Whoever
// holds a buffer must wait for its own work on it before letting go. Thread-safe.
class PackedWeights {
 public:
  // `stream` is for this object alone: it orders the buffers' allocation and release.
  PackedWeights(Device& device, std::unique_ptr<Stream> stream, int64_t limit)
      : device_(device), stream_(std::move(stream)), cache_(limit) {}

  // Null on a miss.
  std::shared_ptr<const Buffer> Find(std::string_view batch_key) { return cache_.Find(batch_key); }

  absl::StatusOr<std::shared_ptr<const Buffer>> Allocate(int64_t bytes);

  // Offers a buffer whose packing has finished on the device, so that no reader need wait for it.
  void Keep(std::string_view batch_key, std::shared_ptr<const Buffer> packed);

  void EvictUnused() { cache_.EvictUnpinned(); }

  CacheStats stats() const { return cache_.stats(); }

 private:
  Device& device_;
  std::mutex stream_mutex_;
  const std::unique_ptr<Stream> stream_;
  LruCache<Buffer> cache_;
};

}  // namespace deformd::server

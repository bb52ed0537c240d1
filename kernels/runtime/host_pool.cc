#include "kernels/runtime/host_pool.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "kernels/core/error.h"
#include "kernels/core/portable.h"
#include "kernels/runtime/lock.h"

namespace deformd {

HostPool::HostPool(Source source, int64_t limit, bool pooling)
    : source_(source), pooling_(pooling), usage_{.limit = limit} {}

HostPool::~HostPool() {
  for (const auto& [size, block] : idle_) source_.free(block);
}

int64_t HostPool::BlockSize(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes))) / 4;
  return RoundUp(bytes, std::max(step, kBufferAlignment));
}

absl::StatusOr<Buffer> HostPool::Allocate(int64_t bytes) {
  if (bytes == 0) return Buffer();
  const int64_t size = pooling_ ? BlockSize(bytes) : bytes;
  ABSL_ASSIGN_OR_RETURN(std::byte* const block, Acquire(size));
  return Buffer(block, bytes, [this, size](std::byte* data) { Release(data, size); });
}

absl::StatusOr<std::byte*> HostPool::Acquire(int64_t size) {
  std::vector<std::byte*> evicted;
  int64_t evicted_bytes = 0;
  {
    const auto lock = LockSoon(mutex_);
    if (size > usage_.limit - usage_.in_use) {
      return absl::ResourceExhaustedError(
          absl::StrCat("no room for ", size, " bytes: ", usage_.in_use, " of the host pool's ",
                       usage_.limit, " are in use"));
    }
    usage_.in_use += size;
    // The block released last is the likeliest to be in a cache.
    if (const auto [first, last] = idle_.equal_range(size); first != last) {
      return idle_.extract(std::prev(last)).mapped();
    }
    usage_.reserved += size;
    while (usage_.reserved > usage_.limit) {
      const auto largest = idle_.extract(std::prev(idle_.end()));
      usage_.reserved -= largest.key();
      evicted_bytes += largest.key();
      evicted.push_back(largest.mapped());
    }
    leaving_ += evicted_bytes;
  }
  // The source can take milliseconds, so it is called with the lock released.
  std::ranges::for_each(evicted, source_.free);
  leaving_ -= evicted_bytes;
  if (std::byte* block = source_.allocate(size)) return block;
  const std::scoped_lock lock(mutex_);
  usage_.in_use -= size;
  usage_.reserved -= size;
  return absl::ResourceExhaustedError(absl::StrCat("the host has no ", size, " bytes to spare"));
}

void HostPool::Release(std::byte* block, int64_t size) {
  if (!pooling_) source_.free(block);
  const auto lock = LockSoon(mutex_);
  usage_.in_use -= size;
  if (pooling_) {
    idle_.emplace(size, block);
  } else {
    usage_.reserved -= size;
  }
}

PoolUsage HostPool::usage() const {
  const std::scoped_lock lock(mutex_);
  return {usage_.in_use, usage_.reserved + leaving_, usage_.limit};
}

}  // namespace deformd

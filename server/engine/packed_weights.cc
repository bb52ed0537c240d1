#include "server/engine/packed_weights.h"

#include "kernels/core/error.h"
#include "server/engine/memory_limits.h"

namespace deformd::server {

absl::StatusOr<std::shared_ptr<const Buffer>> PackedWeights::Allocate(int64_t bytes) {
  const std::scoped_lock lock(stream_mutex_);
  ABSL_ASSIGN_OR_RETURN(Buffer buffer, device_.Allocate(bytes, *stream_));
  // Until the stream has reached the allocation, other streams may not use it.
  ABSL_RETURN_IF_ERROR(stream_->Synchronize());
  return std::shared_ptr<const Buffer>(new Buffer(std::move(buffer)), [this](const Buffer* packed) {
    const std::scoped_lock release_lock(stream_mutex_);
    delete packed;
  });
}

void PackedWeights::Keep(std::string_view batch_key, std::shared_ptr<const Buffer> packed) {
  const int64_t cost = CacheCost(packed->size());
  cache_.Insert(batch_key, std::move(packed), cost);
}

}  // namespace deformd::server

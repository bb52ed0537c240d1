#pragma once

#include <cstdint>
#include <deque>

#include <absl/status/statusor.h>

#include "server/engine/request.h"
#include "server/rpc/messages.h"

namespace deformd::server {

// A stream's unsent results, cut into frames. They take turns frame by frame, so that a small
// result does not wait for all of a large one. Not thread-safe.
class Outbox {
 public:
  // Outputs larger than this, together, go in chunks of this size.
  static constexpr int64_t kChunkBytes = 1 << 20;

  void Add(uint64_t id, absl::StatusOr<Reply> reply) {
    results_.emplace_back(id, std::move(reply));
  }

  // Null if there is none.
  Encoder TakeFrame();

  // From now on, small results that are next in turn share a frame.
  void AllowBundles() { bundles_ = true; }

  int64_t results() const { return std::ssize(results_); }

 private:
  struct Result {
    int64_t bytes() const { return reply.ok() ? reply->bytes() : 0; }

    uint64_t id;
    absl::StatusOr<Reply> reply;
    int64_t chunked_bytes = -1;  // How much has gone in chunks, once its first frame has.
  };

  Encoder TakeBundle();
  static Encoder TakeChunk(Result& result);

  std::deque<Result> results_;
  bool bundles_ = false;
};

}  // namespace deformd::server

#pragma once

#include <cstdint>
#include <list>

#include <absl/status/statusor.h>

#include "deformd/v1/deformd.pb.h"

namespace deformd::server {

// A stream's unsent results, cut into frames. They take turns frame by frame, so that a small
// result does not wait for all of a large one. Not thread-safe.
class Outbox {
 public:
  // Outputs larger than this, together, go in chunks of this size.
  static constexpr int64_t kChunkBytes = 1 << 20;

  void Add(uint64_t id, absl::StatusOr<v1::RunResponse> result);

  // The outbox is not empty.
  v1::StreamResponse NextFrame();

  // From now on, small results that are next in turn share a frame.
  void AllowBundles() { bundles_ = true; }

  void Clear() { results_.clear(); }

  bool empty() const { return results_.empty(); }
  int64_t results() const { return std::ssize(results_); }

 private:
  using Frames = std::list<v1::StreamResponse>;

  // Whether the next frame is a whole result that holds at most `bytes`.
  bool NextFitsBundle(int64_t bytes) const;

  std::list<Frames> results_;
  bool bundles_ = false;
};

}  // namespace deformd::server

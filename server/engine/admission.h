#pragma once

#include <memory>

#include "kernels/core/digest.h"
#include "kernels/ops/plan.h"
#include "server/engine/budget.h"
#include "server/engine/lru_cache.h"
#include "server/engine/memory_limits.h"
#include "server/engine/request.h"

namespace deformd::server {

// An input that the client names by its digest.
struct CacheRef {
  Digest digest;
  bool bytes_follow;  // If not, they must be in the cache.
};

// Lets requests in by their size, and keeps what they share: tensors and kernels. Thread-safe.
class Admission {
 public:
  Admission(Device& device, const MemoryLimits& limits, double max_work);

  // Finds a request's cached inputs and takes memory for its other tensors. Before allocating any,
  // it fails with OUT_OF_RANGE if the request never fits, FAILED_PRECONDITION on a cache miss, or
  // RESOURCE_EXHAUSTED if there is no room now. An input in `regions` needs no Receive.
  absl::StatusOr<std::unique_ptr<Request>> Admit(Plan plan, const ByName<CacheRef>& refs,
                                                 const RegionRefs& regions);

  // Reads a request's system regions, checks that its bytes have all come and match their digests,
  // and caches them.
  absl::Status Seal(Request& request);

  int64_t admitted_bytes() const { return budget_.in_use(); }
  CacheStats tensor_stats() const { return tensors_.stats(); }

 private:
  absl::Status CheckLimits(const Plan& plan) const;
  absl::StatusOr<std::vector<Request::Input>> FindInputs(const Plan& plan,
                                                         const ByName<CacheRef>& refs);
  absl::StatusOr<std::unique_ptr<Request>> Allocate(Plan plan, Placement placement,
                                                    std::vector<Request::Input> inputs);

  Device& device_;
  const int64_t max_request_bytes_;
  const double max_work_;
  LruCache<Buffer> tensors_;  // By digest.
  LruCache<Kernel> kernels_;  // By plan key. A kernel that has run holds its library handles.
  Budget budget_;
};

}  // namespace deformd::server

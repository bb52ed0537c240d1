#pragma once

// A request's tensors that lie in shared regions instead of in its messages.

#include <cstdint>
#include <memory>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/ops/plan.h"
#include "server/engine/shared_region.h"

namespace deformd::server {

// Room for a tensor, which starts at its first byte.
struct RegionRef {
  bool on_device() const { return region && region->spec().kind == RegionKind::kCuda; }
  bool in_system_memory() const { return region && !on_device(); }
  std::byte* device_data() const { return region->device_data() + offset; }

  std::shared_ptr<const SharedRegion> region = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// As a front end gives them, by the tensors' names.
struct RegionRefs {
  ByName<RegionRef> inputs = {};
  ByName<RegionRef> outputs = {};
};

// In schema order, with no region for a tensor that is elsewhere. `bytes` is each tensor's size.
struct Placement {
  // Checks ranges and alignment, and that no output overlaps another tensor.
  static absl::StatusOr<Placement> Create(const Plan& plan, const RegionRefs& refs);

  std::vector<RegionRef> inputs = {};
  std::vector<RegionRef> outputs = {};
};

}  // namespace deformd::server

#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/tensor_spec.h"
#include "server/engine/shared_region.h"

namespace deformd::server {

struct RegionOptions {
  bool system = false;
  bool cuda = false;
  int max_regions = 256;
};

// Regions by name. Each protocol has a registry of its own, so that its clients can neither list
// nor drop another's. Thread-safe.
class RegionRegistry {
 public:
  RegionRegistry(DeviceInfo device, const RegionOptions& options)
      : device_(std::move(device)), options_(options) {}

  // Fails with UNIMPLEMENTED for a kind that is off, ALREADY_EXISTS for a name in use and
  // RESOURCE_EXHAUSTED when full. Otherwise `on_closed` is called once the region is unregistered
  // and its last request has ended, on the thread that was later.
  absl::Status Register(std::string_view name, RegionSpec spec,
                        std::function<void()> on_closed = nullptr);

  // Requests that are using the region keep it open. An unknown name is ignored.
  void Unregister(std::string_view name);

  // NOT_FOUND for an unknown name, with a message that continues "input 'mask' ".
  absl::StatusOr<std::shared_ptr<const SharedRegion>> Find(std::string_view name) const;

  ByName<RegionSpec> List() const;

  const RegionOptions& options() const { return options_; }

 private:
  absl::Status CheckAllowed(std::string_view name, RegionKind kind) const;

  const DeviceInfo device_;
  const RegionOptions options_;
  mutable std::mutex mutex_;
  ByName<std::shared_ptr<const SharedRegion>> regions_;
};

}  // namespace deformd::server

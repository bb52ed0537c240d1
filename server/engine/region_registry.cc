#include "server/engine/region_registry.h"

#include "kernels/core/error.h"

namespace deformd::server {
namespace {

constexpr size_t kMaxNameBytes = 256;

}  // namespace

absl::Status RegionRegistry::Register(std::string_view name, RegionSpec spec,
                                      std::function<void()> on_closed) {
  ABSL_RETURN_IF_ERROR(CheckAllowed(name, spec.kind));
  // Opening and closing can take milliseconds, so neither happens under the lock.
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<SharedRegion> region,
                        SharedRegion::Open(std::move(spec), device_));
  const std::scoped_lock lock(mutex_);
  if (regions_.contains(name)) {
    return absl::AlreadyExistsError(absl::StrCat("region ", Quote(name), " is already registered"));
  }
  if (std::ssize(regions_) >= options_.max_regions) {
    return absl::ResourceExhaustedError(
        absl::StrCat("all of the server's ", options_.max_regions, " regions are in use"));
  }
  const auto close = [on_closed = std::move(on_closed)](const SharedRegion* closing) {
    delete closing;
    if (on_closed) on_closed();
  };
  regions_.emplace(name, std::shared_ptr<const SharedRegion>(region.release(), close));
  return absl::OkStatus();
}

void RegionRegistry::Unregister(std::string_view name) {
  std::shared_ptr<const SharedRegion> region;  // Let go once the lock is released.
  const std::scoped_lock lock(mutex_);
  if (const auto found = regions_.find(name); found != regions_.end()) {
    region = std::move(regions_.extract(found).mapped());
  }
}

absl::StatusOr<std::shared_ptr<const SharedRegion>> RegionRegistry::Find(
    std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = regions_.find(name); found != regions_.end()) return found->second;
  return absl::NotFoundError(
      absl::StrCat("is in region ", Quote(name), ", which is not registered"));
}

ByName<RegionSpec> RegionRegistry::List() const {
  ByName<RegionSpec> specs;
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, region] : regions_) specs.emplace(name, region->spec());
  return specs;
}

absl::Status RegionRegistry::CheckAllowed(std::string_view name, RegionKind kind) const {
  if (kind == RegionKind::kSystem && !options_.system) {
    return absl::UnimplementedError("shared memory is off; start the server with --shared-memory");
  }
  if (kind == RegionKind::kCuda && !options_.cuda) {
    return absl::UnimplementedError("CUDA IPC is off; start the server with --cuda-ipc");
  }
  if (name.empty() || name.size() > kMaxNameBytes) {
    return InvalidArgument("the region's name has ", name.size(), " bytes, expected 1 to ",
                           kMaxNameBytes);
  }
  return absl::OkStatus();
}

}  // namespace deformd::server

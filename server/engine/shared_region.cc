#include "server/engine/shared_region.h"

#include <cerrno>
#include <system_error>

#include <absl/strings/match.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/core/error.h"
#include "kernels/runtime/ipc.h"

namespace deformd::server {
namespace {

std::string LastError() { return std::generic_category().message(errno); }

absl::Status Shrunk() { return InvalidArgument("is in shared memory that has shrunk"); }

// Calls pread or pwrite until all of `bytes` have moved.
template <typename Byte>
absl::Status Transfer(auto move, int file, int64_t position, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t moved = TEMP_FAILURE_RETRY(move(file, bytes.data(), bytes.size(), position));
    if (moved == 0) return Shrunk();
    if (moved < 0) return InvalidArgument("is in shared memory that failed: ", LastError());
    position += moved;
    bytes = bytes.subspan(moved);
  }
  return absl::OkStatus();
}

absl::StatusOr<int> OpenObject(const std::string& key) {
  if (absl::StrContains(key, '\0')) {
    return InvalidArgument("the shared memory's name is ", Quote(key), ", expected no NUL in it");
  }
  const int file = shm_open(key.c_str(), O_RDWR, 0);
  if (file >= 0) return file;
  const std::string cause = LastError();
  return InvalidArgument("the shared memory ", Quote(key), " cannot be opened: ", cause);
}

}  // namespace

absl::StatusOr<std::unique_ptr<SharedRegion>> SharedRegion::Open(RegionSpec spec,
                                                                 const DeviceInfo& device) {
  Buffer memory;
  if (spec.kind == RegionKind::kCuda) {
    ABSL_ASSIGN_OR_RETURN(memory, OpenIpcMemory(device, spec.key));
  }
  auto region = std::make_unique<SharedRegion>(std::move(spec), std::move(memory));
  const auto& [kind, key, offset, bytes] = region->spec_;
  if (kind == RegionKind::kSystem) {
    ABSL_ASSIGN_OR_RETURN(region->file_, OpenObject(key));
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t size, region->Measure());
  if (offset < 0 || bytes < 0 || bytes > size - offset) {
    return InvalidArgument("the region is ", bytes, " bytes at offset ", offset,
                           ", expected a range within the memory's ", size, " bytes");
  }
  return region;
}

SharedRegion::~SharedRegion() {
  if (file_ >= 0) close(file_);
}

absl::Status SharedRegion::Read(int64_t offset, std::span<std::byte> bytes) const {
  return Transfer(pread, file_, spec_.offset + offset, bytes);
}

absl::Status SharedRegion::Write(int64_t offset, std::span<const std::byte> bytes) const {
  // Writing would grow it again.
  ABSL_ASSIGN_OR_RETURN(const int64_t size, Measure());
  if (spec_.offset + offset + std::ssize(bytes) > size) return Shrunk();
  return Transfer(pwrite, file_, spec_.offset + offset, bytes);
}

absl::StatusOr<int64_t> SharedRegion::Measure() const {
  if (spec_.kind == RegionKind::kCuda) return memory_.size();
  struct stat object = {};
  if (fstat(file_, &object) != 0 || !S_ISREG(object.st_mode)) {
    return InvalidArgument(Quote(spec_.key), " is not a shared memory object");
  }
  return object.st_size;
}

}  // namespace deformd::server

#include "server/engine/budget.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "kernels/runtime/lock.h"

namespace deformd::server {

Budget::~Budget() {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return in_use_ == 0; });
}

absl::StatusOr<Budget::Share> Budget::Reserve(int64_t bytes, absl::Time now) {
  if (bytes > limit_) {
    return absl::OutOfRangeError(absl::StrCat(
        "the request needs ", bytes, " bytes, more than the server's whole budget of ", limit_));
  }
  const auto lock = LockSoon(mutex_);
  if (now >= claim_.expiry) claim_ = {claim_.number + 1};
  const bool overtakes = bytes < claim_.bytes;
  int64_t room = limit_ - in_use_;
  if (overtakes) room = std::min(room, limit_ - claim_.bytes - claim_.overtaken_by);
  if (bytes > room) {
    if (bytes > claim_.bytes) claim_ = {claim_.number + 1, bytes};
    if (!overtakes) claim_.expiry = now + kClaimTime;
    return absl::ResourceExhaustedError(absl::StrCat("the server is busy: the request needs ",
                                                     bytes, " bytes and ", room,
                                                     " are free; try again shortly"));
  }
  if (!overtakes) claim_ = {claim_.number + 1};
  claim_.overtaken_by += bytes;
  in_use_ += bytes;
  return Share(this, bytes, claim_.number);
}

int64_t Budget::in_use() const {
  const std::scoped_lock lock(mutex_);
  return in_use_;
}

void Budget::Release(int64_t bytes, uint64_t claim) {
  const auto lock = LockSoon(mutex_);
  in_use_ -= bytes;
  if (claim == claim_.number) claim_.overtaken_by -= bytes;
  if (in_use_ == 0) emptied_.notify_all();
}

}  // namespace deformd::server

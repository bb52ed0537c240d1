#include "server/engine/budget.h"

#include <absl/strings/str_cat.h>

namespace deformd::server {

Budget::~Budget() {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return in_use_ == 0; });
}

absl::StatusOr<Budget::Share> Budget::Reserve(int64_t bytes) {
  if (bytes > limit_) {
    return absl::OutOfRangeError(absl::StrCat(
        "the request needs ", bytes, " bytes, more than the server's whole budget of ", limit_));
  }
  const std::scoped_lock lock(mutex_);
  if (bytes > limit_ - in_use_) {
    return absl::ResourceExhaustedError(absl::StrCat("the server is busy: the request needs ",
                                                     bytes, " bytes and ", limit_ - in_use_,
                                                     " are free; try again shortly"));
  }
  in_use_ += bytes;
  return Share(this, bytes);
}

int64_t Budget::in_use() const {
  const std::scoped_lock lock(mutex_);
  return in_use_;
}

void Budget::Release(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  in_use_ -= bytes;
  if (in_use_ == 0) emptied_.notify_all();
}

}  // namespace deformd::server

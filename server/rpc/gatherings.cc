#include "server/rpc/gatherings.h"

#include <vector>

#include "kernels/runtime/lock.h"

namespace deformd::server {

Gatherings::Key Gatherings::Add(std::function<void()> shed, absl::Time now) {
  const auto lock = LockSoon(mutex_);
  calls_.emplace_hint(calls_.end(), ++last_key_, Gathering{std::move(shed), now});
  return last_key_;
}

void Gatherings::Remove(Key key) {
  if (key == kNone) return;
  const auto lock = LockSoon(mutex_);
  calls_.erase(key);
}

bool Gatherings::Crowded(absl::Time now) {
  const auto lock = LockSoon(mutex_);
  return now < shed_at_ + (std::ssize(calls_) - left_ + 1) * kRegrowth;
}

bool Gatherings::ShedSome(absl::Time now) {
  std::vector<std::function<void()>> chosen;
  std::unique_lock lock(mutex_);
  for (int64_t excess = std::ssize(calls_) - 1; excess > 0; excess -= 4) {
    const bool stalled = now - calls_.begin()->second.start >= stall_timeout_;
    const auto victim = stalled ? calls_.begin() : std::prev(calls_.end());
    chosen.push_back(std::move(calls_.extract(victim).mapped().shed));
  }
  if (chosen.empty()) return false;
  left_ = std::ssize(calls_);
  shed_at_ = now;
  lock.unlock();
  for (const std::function<void()>& shed : chosen) shed();
  return true;
}

}  // namespace deformd::server

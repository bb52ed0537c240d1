#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace deformd {

// Guesses whether the next server has a weight's bytes. A wrong guess costs only time.
//
// Calls take turns over replicas, so the resend after a miss goes to another replica than the one
// that missed. Each miss that soon follows another therefore doubles the number of calls that
// carry the bytes, until that covers a whole turn.
class CacheGuess {
 public:
  bool cached() const { return owed_ <= 0; }

  void OnSuccess() { --owed_; }

  void OnMiss() {
    const int64_t owed = owed_;
    if (owed > 0) return;  // Another call has reported this one.
    burst_ = owed < -kLongestTurn ? 1 : std::clamp<int64_t>(2 * burst_, 1, kLongestTurn);
    owed_ = burst_.load();
  }

 private:
  static constexpr int64_t kLongestTurn = 1024;

  std::atomic<int64_t> owed_ = 1;  // Calls still to carry the bytes; below zero it counts hits.
  std::atomic<int64_t> burst_ = 0;
};

}  // namespace deformd

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include <absl/time/time.h>

namespace deformd::server {

// Decides how much more may be read from clients, from the size of the process outside its pool.
// Reading stops when that has grown by a quota and a quarter.
class Headroom {
 public:
  // If the process has not shrunk by then, stopping does not help, and it may grow some more.
  static constexpr absl::Duration kSettleTime = absl::Milliseconds(100);

  Headroom(int64_t quota, int64_t resident) : quota_(quota), least_(resident), rest_(resident) {}

  // Whether freed heap should go back to the system before Allow is asked.
  bool WantsTrim(int64_t resident, bool idle) const {
    return (idle && strained()) || resident - rest_ > quota_;
  }

  // The bytes that may be read from now on; 0 for none until it is asked again.
  int64_t Allow(int64_t resident, absl::Time now) {
    rest_ = std::clamp(resident, least_, rest_);
    const int64_t step = quota_ / 16;  // Less is not worth another look.
    const auto room = [&] { return rest_ + quota_ / 4 * 5 - resident; };
    if (room() < step) {
      if (!last_fall_ || resident < last_fall_->resident - step) last_fall_ = {resident, now};
      if (now - last_fall_->time < kSettleTime) return 0;
      rest_ = resident - quota_;
    }
    last_fall_.reset();
    return room();
  }

  // Something was done that should shrink the process, so the time to settle starts again.
  void ExpectFall() { last_fall_.reset(); }

  // Whether it is putting up with much growth that stopping did not undo. That may be a library
  // that was loaded late, or messages of calls that cannot be shed.
  bool strained() const { return rest_ - least_ > quota_ / 2; }

 private:
  struct Reading {
    int64_t resident;
    absl::Time time;
  };

  const int64_t quota_;
  const int64_t least_;
  int64_t rest_;
  std::optional<Reading> last_fall_;  // While reading is stopped.
};

}  // namespace deformd::server

#pragma once

#include <functional>
#include <utility>
#include <vector>

namespace deformd::server {

// The time in which a thread hands out a batch's replies. A front end can put its write off until
// the end, so that replies to one client travel together.
class ReplyRound {
 public:
  ReplyRound() : outer_(std::exchange(Current(), this)) {}
  ReplyRound(const ReplyRound&) = delete;
  ReplyRound& operator=(const ReplyRound&) = delete;
  ~ReplyRound() {
    Current() = outer_;
    for (const std::function<void()>& action : actions_) action();
  }

  // The calling thread's, or null.
  static ReplyRound*& Current();

  void AtEnd(std::function<void()> action) { actions_.push_back(std::move(action)); }

 private:
  ReplyRound* const outer_;
  std::vector<std::function<void()>> actions_;
};

inline ReplyRound*& ReplyRound::Current() {
  thread_local ReplyRound* round = nullptr;
  return round;
}

}  // namespace deformd::server

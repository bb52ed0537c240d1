#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

#include <absl/container/btree_map.h>
#include <absl/time/time.h>

namespace deformd::server {

// The calls for which gRPC is gathering a message that may be large. Nothing tells its size until
// it is whole, and only ending its call frees what has come so far. Thread-safe.
class Gatherings {
 public:
  using Key = uint64_t;
  static constexpr Key kNone = 0;

  // After shedding there is room for those that are left, and for one more in each such time.
  static constexpr absl::Duration kRegrowth = absl::Milliseconds(20);

  explicit Gatherings(absl::Duration stall_timeout) : stall_timeout_(stall_timeout) {}

  // `shed` ends the call. It is called at most once, but may be even as Remove returns.
  Key Add(std::function<void()> shed, absl::Time now);
  void Remove(Key key);

  // Whether a new call should be refused at once, as it would only be shed after wasted reading.
  bool Crowded(absl::Time now);

  // Sheds a quarter, but never the last: first those that have stalled, and then the newest, which
  // have the least to lose. Gives whether it shed any.
  bool ShedSome(absl::Time now);

 private:
  struct Gathering {
    std::function<void()> shed;
    absl::Time start;
  };

  const absl::Duration stall_timeout_;
  std::mutex mutex_;
  Key last_key_ = kNone;
  absl::btree_map<Key, Gathering> calls_;
  int64_t left_ = 0;  // By the last shedding.
  absl::Time shed_at_ = absl::InfinitePast();
};

}  // namespace deformd::server

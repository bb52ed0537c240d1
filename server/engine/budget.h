#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <utility>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

namespace deformd::server {

// Counts the bytes that admitted requests and their unsent replies hold. Thread-safe.
//
// The largest request that was refused has a claim: until one of its size gets in, smaller ones
// that come after it may together hold only what it would leave. So it fits once the older ones
// have ended, however steady the other traffic is.
class Budget {
 public:
  // How long a claim outlasts the last refusal: longer than clients wait between tries.
  static constexpr absl::Duration kClaimTime = absl::Seconds(3);

  // Bytes that go back to the budget when this is destroyed.
  class Share {
   public:
    Share(Share&& other) noexcept
        : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)), claim_(other.claim_) {}
    ~Share() {
      if (bytes_ > 0) budget_->Release(bytes_, claim_);
    }

    // Moves `bytes` of this share into one that can end at another time.
    Share Split(int64_t bytes) {
      bytes_ -= bytes;
      return {budget_, bytes, claim_};
    }

   private:
    friend Budget;
    Share(Budget* budget, int64_t bytes, uint64_t claim)
        : budget_(budget), bytes_(bytes), claim_(claim) {}

    Budget* budget_;
    int64_t bytes_;
    uint64_t claim_;  // The one that stood when it was granted.
  };

  explicit Budget(int64_t limit) : limit_(limit) {}

  // Waits for every share, since a transport may let go of a reply on a thread of its own.
  ~Budget();

  // RESOURCE_EXHAUSTED if `bytes` do not fit now, and OUT_OF_RANGE if they never will.
  absl::StatusOr<Share> Reserve(int64_t bytes, absl::Time now);

  int64_t in_use() const;

 private:
  struct Claim {
    uint64_t number = 0;
    int64_t bytes = 0;
    absl::Time expiry = absl::InfiniteFuture();
    int64_t overtaken_by = 0;  // The bytes of later shares.
  };

  void Release(int64_t bytes, uint64_t claim);

  const int64_t limit_;
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  int64_t in_use_ = 0;
  Claim claim_;
};

}  // namespace deformd::server

#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <utility>

#include <absl/status/statusor.h>

namespace deformd::server {

// Counts the bytes that admitted requests and their unsent replies hold. Thread-safe.
class Budget {
 public:
  // Bytes that go back to the budget when this is destroyed.
  class Share {
   public:
    Share(Share&& other) noexcept
        : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    ~Share() {
      if (bytes_ > 0) budget_->Release(bytes_);
    }

    // Moves `bytes` of this share into one that can end at another time.
    Share Split(int64_t bytes) {
      bytes_ -= bytes;
      return {budget_, bytes};
    }

   private:
    friend Budget;
    Share(Budget* budget, int64_t bytes) : budget_(budget), bytes_(bytes) {}

    Budget* budget_;
    int64_t bytes_;
  };

  explicit Budget(int64_t limit) : limit_(limit) {}

  // Waits for every share, since a transport may let go of a reply on a thread of its own.
  ~Budget();

  // RESOURCE_EXHAUSTED if `bytes` do not fit now, and OUT_OF_RANGE if they never will.
  absl::StatusOr<Share> Reserve(int64_t bytes);

  int64_t in_use() const;

 private:
  void Release(int64_t bytes);

  const int64_t limit_;
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  int64_t in_use_ = 0;
};

}  // namespace deformd::server

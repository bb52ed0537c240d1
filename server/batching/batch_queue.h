#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>
#include <absl/time/time.h>

namespace deformd::server {

// In the order of service.
enum class Priority : uint8_t { kHigh, kNormal };

// Names a queued request. Tickets count up, so they also give the order of arrival.
using Ticket = uint64_t;

struct BatchLimits {
  int max_requests = 64;
  int64_t max_bytes = int64_t{32} << 20;  // A request with more is huge, and runs alone.
  // How many batches in a row high priority may lead while normal priority waits.
  int max_high_streak = 4;
};

// Decides which requests run next, and together. It never holds one back for company: requests
// gather only while nobody asks for a batch. Not thread-safe.
class BatchQueue {
 public:
  struct Entry {
    std::string_view key;  // Equal keys may share a batch; an empty one shares with none.
    int64_t bytes = 0;
    Priority priority = Priority::kNormal;
    absl::Time deadline = absl::InfiniteFuture();
  };

  explicit BatchQueue(BatchLimits limits) : limits_(limits) {}

  Ticket Add(const Entry& entry);

  // False if the request has already left the queue.
  bool Remove(Ticket ticket);

  // Removes the requests whose deadline is `now` or earlier.
  std::vector<Ticket> TakeExpired(absl::Time now);

  // Removes the request whose turn it is, and those with its key that fit the limits. Empty only
  // if the queue is.
  std::vector<Ticket> TakeBatch() { return TakeFrom(line_); }

  // The same, passing over huge requests.
  std::vector<Ticket> TakeSmallBatch() { return TakeFrom(small_line_); }

  bool IsHuge(int64_t bytes) const { return bytes > limits_.max_bytes; }

  int64_t size() const { return std::ssize(entries_); }

 private:
  // B-trees, since a node for each request would pass between cores under the engine's lock.
  using Line = absl::btree_set<std::pair<Priority, Ticket>>;
  using LinesByKey = std::map<std::string, Line, std::less<>>;

  struct Waiting {
    LinesByKey::iterator peers;
    int64_t bytes;
    Priority priority;
    absl::Time deadline;
  };

  std::vector<Ticket> TakeFrom(const Line& line);
  Ticket ChooseLeader(const Line& line);

  const BatchLimits limits_;
  Ticket next_ticket_ = 1;
  int high_streak_ = 0;
  absl::flat_hash_map<Ticket, Waiting> entries_;
  Line line_;
  Line small_line_;
  LinesByKey lines_by_key_;
  absl::btree_set<std::pair<absl::Time, Ticket>> deadlines_;
};

}  // namespace deformd::server

#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "kernels/runtime/lock.h"

namespace deformd::server {

struct CacheStats {
  int64_t entries = 0;
  int64_t cost = 0;
  int64_t limit = 0;
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t evictions = 0;
};

// Keeps the most recently used values within a limit on their total cost. A value is pinned while
// anyone else holds it: evicting it would free nothing. Thread-safe.
template <typename T>
class LruCache {
 public:
  using Value = std::shared_ptr<const T>;

  explicit LruCache(int64_t limit) : stats_{.limit = limit} {}

  // Null on a miss.
  Value Find(std::string_view key) {
    const auto lock = LockSoon(mutex_);
    Value value = Touch(key);
    ++(value ? stats_.hits : stats_.misses);
    return value;
  }

  // Gives the value to use for `key`: the one already there, else `value`, which is kept if
  // unpinned entries can make room for it.
  Value Insert(std::string_view key, Value value, int64_t cost) {
    Entries evicted;  // Destroyed after the lock is released.
    const auto lock = LockSoon(mutex_);
    if (Value resident = Touch(key)) return resident;
    const Victims victims = OldestUnpinned(stats_.cost + cost - stats_.limit);
    if (stats_.cost - victims.cost + cost > stats_.limit) return value;
    Evict(victims, evicted);
    entries_.push_back({std::string(key), value, cost});
    index_.emplace(entries_.back().key, std::prev(entries_.end()));
    ++stats_.entries;
    stats_.cost += cost;
    return value;
  }

  void EvictUnpinned() {
    Entries evicted;
    const std::scoped_lock lock(mutex_);
    Evict(OldestUnpinned(stats_.cost), evicted);
  }

  CacheStats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

 private:
  struct Entry {
    std::string key;
    Value value;
    int64_t cost;
  };
  using Entries = std::list<Entry>;
  using Position = Entries::iterator;

  struct Victims {
    std::vector<Position> positions;
    int64_t cost = 0;
  };

  Value Touch(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    return found->second->value;
  }

  // Enough of them to free `cost`, or else all.
  Victims OldestUnpinned(int64_t cost) {
    Victims victims;
    for (auto entry = entries_.begin(); entry != entries_.end() && victims.cost < cost; ++entry) {
      // Only this cache can add an owner to a value that has no other, and it is locked.
      if (entry->value.use_count() > 1) continue;
      victims.positions.push_back(entry);
      victims.cost += entry->cost;
    }
    return victims;
  }

  void Evict(const Victims& victims, Entries& evicted) {
    for (const auto entry : victims.positions) {
      index_.erase(entry->key);
      evicted.splice(evicted.end(), entries_, entry);
    }
    stats_.cost -= victims.cost;
    stats_.entries -= std::ssize(victims.positions);
    stats_.evictions += std::ssize(victims.positions);
  }

  mutable std::mutex mutex_;
  CacheStats stats_;
  Entries entries_;  // Least recently used first.
  std::unordered_map<std::string_view, Position> index_;
};

}  // namespace deformd::server

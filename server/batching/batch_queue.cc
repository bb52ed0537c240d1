#include "server/batching/batch_queue.h"

namespace deformd::server {

Ticket BatchQueue::Add(Entry entry) {
  const Ticket ticket = next_ticket_++;
  line_.emplace(entry.priority, ticket);
  if (IsHuge(entry.bytes)) {
    entry.key.clear();
  } else {
    small_line_.emplace(entry.priority, ticket);
  }
  lines_by_key_[entry.key].emplace(entry.priority, ticket);
  deadlines_.emplace(entry.deadline, ticket);
  entries_.emplace(ticket, std::move(entry));
  return ticket;
}

bool BatchQueue::Remove(Ticket ticket) {
  const auto removed = entries_.extract(ticket);
  if (removed.empty()) return false;
  const Entry& entry = removed.mapped();
  line_.erase({entry.priority, ticket});
  small_line_.erase({entry.priority, ticket});
  deadlines_.erase({entry.deadline, ticket});
  const auto peers = lines_by_key_.find(entry.key);
  peers->second.erase({entry.priority, ticket});
  if (peers->second.empty()) lines_by_key_.erase(peers);
  return true;
}

std::vector<Ticket> BatchQueue::TakeExpired(absl::Time now) {
  std::vector<Ticket> expired;
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    Remove(expired.emplace_back(deadlines_.begin()->second));
  }
  return expired;
}

std::vector<Ticket> BatchQueue::TakeFrom(const Line& line) {
  if (line.empty()) return {};
  std::vector<Ticket> batch = {ChooseLeader(line)};
  if (const Entry& leader = entries_.at(batch.front()); !leader.key.empty()) {
    int64_t bytes = leader.bytes;
    for (const auto& [priority, ticket] : lines_by_key_.at(leader.key)) {
      if (ticket == batch.front()) continue;
      bytes += entries_.at(ticket).bytes;
      if (std::ssize(batch) == limits_.max_requests || bytes > limits_.max_bytes) break;
      batch.push_back(ticket);
    }
  }
  for (const Ticket ticket : batch) Remove(ticket);
  return batch;
}

Ticket BatchQueue::ChooseLeader(const Line& line) {
  const auto oldest_normal = line.lower_bound({Priority::kNormal, 0});
  const bool both_wait = oldest_normal != line.begin() && oldest_normal != line.end();
  if (both_wait && high_streak_ < limits_.max_high_streak) {
    ++high_streak_;
    return line.begin()->second;
  }
  high_streak_ = 0;
  return (both_wait ? oldest_normal : line.begin())->second;
}

}  // namespace deformd::server

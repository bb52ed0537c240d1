#include "server/batching/batch_queue.h"

namespace deformd::server {

Ticket BatchQueue::Add(const Entry& entry) {
  const Ticket ticket = next_ticket_++;
  const bool huge = IsHuge(entry.bytes);
  const std::string_view key = huge ? "" : entry.key;
  auto peers = lines_by_key_.find(key);
  if (peers == lines_by_key_.end()) peers = lines_by_key_.emplace(key, Line()).first;
  peers->second.emplace(entry.priority, ticket);
  line_.emplace(entry.priority, ticket);
  if (!huge) small_line_.emplace(entry.priority, ticket);
  deadlines_.emplace(entry.deadline, ticket);
  entries_.emplace(ticket, Waiting{peers, entry.bytes, entry.priority, entry.deadline});
  return ticket;
}

bool BatchQueue::Remove(Ticket ticket) {
  const auto removed = entries_.extract(ticket);
  if (removed.empty()) return false;
  const Waiting& entry = removed.mapped();
  line_.erase({entry.priority, ticket});
  small_line_.erase({entry.priority, ticket});
  deadlines_.erase({entry.deadline, ticket});
  entry.peers->second.erase({entry.priority, ticket});
  if (entry.peers->second.empty()) lines_by_key_.erase(entry.peers);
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
  if (const Waiting& leader = entries_.at(batch.front()); !leader.peers->first.empty()) {
    int64_t bytes = leader.bytes;
    for (const auto& [priority, ticket] : leader.peers->second) {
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

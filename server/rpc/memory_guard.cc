#include "server/rpc/memory_guard.h"

#include <functional>
#include <utility>

#include <absl/time/clock.h>
#include <unistd.h>

#include "kernels/runtime/heap.h"
#include "server/engine/sleep.h"
#include "server/rpc/valved_sockets.h"

namespace deformd::server {
namespace {

constexpr absl::Duration kIdleInterval = absl::Milliseconds(250);

// Long enough for a call that is shed to free its message.
constexpr absl::Duration kSheddingInterval = absl::Milliseconds(4);

}  // namespace

MemoryGuard::MemoryGuard(int64_t quota, const Device& device, Gatherings& gatherings)
    : quota_(quota),
      device_(device),
      gatherings_(gatherings),
      headroom_(quota, ResidentOutsidePool()),
      thread_(std::bind_front(&MemoryGuard::Watch, this)) {}

void MemoryGuard::Install(grpc::ServerBuilder& builder) const {
  builder.SetEventEngine(SocketsBehind(valve_));
  builder.SetResourceQuota(last_resort_);
}

int64_t MemoryGuard::ResidentOutsidePool() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  sizes_.seekg(0) >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize() - device_.host_usage().reserved;
}

void MemoryGuard::Watch(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (Review()) {
      valve_->AwaitDemand(kIdleInterval, stop);
    } else {
      if (gatherings_.ShedSome(absl::Now())) headroom_.ExpectFall();
      SleepFor(kSheddingInterval, stop);
    }
  }
  valve_->OpenUntil(ReadValve::kUnlimited);
}

bool MemoryGuard::Review() {
  // First, so that what comes in during the measurement counts against the allowance.
  const int64_t read = valve_->bytes_read();
  const bool idle = read == std::exchange(last_read_, read);
  int64_t resident = ResidentOutsidePool();
  if (headroom_.TakeTrim(resident, idle, absl::Now())) {
    ReturnFreedHeapMemory();
    frugal_ = true;
    resident = ResidentOutsidePool();
  } else if (frugal_ && headroom_.IsAmple(resident)) {
    KeepFreedHeapMemory();
    frugal_ = false;
  }
  const int64_t allowed = headroom_.Allow(resident, absl::Now());
  last_resort_.Resize(headroom_.strained() ? quota_ / 2 * 3 : ReadValve::kUnlimited);
  valve_->OpenUntil(read + allowed);
  return allowed > 0;
}

}  // namespace deformd::server

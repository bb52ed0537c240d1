#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include <absl/time/clock.h>
#include <grpcpp/alarm.h>

#include "server/engine/engine.h"
#include "server/engine/region_registry.h"

namespace deformd::server {

// gRPC's shutdown waits for calls but not for alarms. None of these rings once this is destroyed.
class Alarms {
 public:
  Alarms() = default;
  Alarms(const Alarms&) = delete;
  Alarms& operator=(const Alarms&) = delete;

  // Waits for those that are ringing.
  ~Alarms() {
    const std::scoped_lock lock(gate_->mutex);
    gate_->open = false;
  }

  // Calls `ring` on one of gRPC's threads. Destroying the result stops it unless it is already due.
  std::unique_ptr<grpc::Alarm> Set(absl::Time time, std::function<void()> ring) const {
    auto alarm = std::make_unique<grpc::Alarm>();
    // gRPC takes a time before 1970 to mean never.
    alarm->Set(absl::ToChronoTime(std::max(time, absl::Now())),
               [gate = gate_, ring = std::move(ring)](bool due) {
                 const std::shared_lock lock(gate->mutex);
                 if (due && gate->open) ring();
               });
    return alarm;
  }

 private:
  struct Gate {
    std::shared_mutex mutex;
    bool open = true;
  };

  const std::shared_ptr<Gate> gate_ = std::make_shared<Gate>();
};

// What all of a server's calls share. A call may use it until it has its result, and from alarms.
struct Frontend {
  // Hands a stream that opens now back to its client at its greatest age, since gRPC's limit on a
  // connection's age moves only new calls. Destroying the result prevents that.
  template <typename Session>
  std::unique_ptr<grpc::Alarm> WhenOld(std::weak_ptr<Session> weak) const {
    if (max_stream_age == absl::InfiniteDuration()) return nullptr;
    return alarms.Set(absl::Now() + max_stream_age, [weak = std::move(weak)] {
      if (const std::shared_ptr<Session> session = weak.lock()) {
        session->Drain(absl::UnavailableError("the stream is at its greatest age; open another"));
      }
    });
  }

  Engine& engine;
  int64_t max_message_bytes;
  int max_streams;
  absl::Duration stall_timeout;
  absl::Duration max_stream_age;
  RegionRegistry regions;
  Alarms alarms = {};  // Last, so that it ends first.
};

}  // namespace deformd::server

#pragma once

#include <atomic>
#include <cstdint>
#include <stop_token>
#include <string_view>

#include "proto/convert.h"
#include "server/engine/engine.h"
#include "server/engine/region_registry.h"
#include "server/rpc/alarms.h"
#include "server/rpc/gatherings.h"

namespace deformd::server {

// What all of a protocol's calls share. A call may use it until it has its result, and from alarms.
struct Frontend {
  // A refusal with a retry hint.
  absl::Status Busy(std::string_view cause) const {
    absl::Status busy = absl::ResourceExhaustedError(absl::StrCat("the server is busy: ", cause));
    SetRetryHint(engine.RetryAfter(), busy);
    return busy;
  }

  // Reports a call that Gatherings has shed, and gives the status to end it with.
  absl::Status ReportShed(std::string_view id) const {
    absl::Status busy = Busy("too many large messages are arriving at once; try again shortly");
    engine.observer().OnRequest({nullptr, busy.code(), {}, 0, 0, id, busy.message()});
    return busy;
  }

  Engine& engine;
  int64_t max_message_bytes;
  int max_streams;
  absl::Duration stall_timeout;
  absl::Duration max_stream_age;
  RegionRegistry regions;
  Gatherings& gatherings;
  // gRPC's shutdown would wait for idle streams, which only their clients end.
  std::stop_token draining = {};
  std::atomic<int> open_streams = 0;
  Alarms alarms = {};  // Last, so that it ends first.
};

}  // namespace deformd::server

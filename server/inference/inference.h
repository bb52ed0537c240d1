#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include <absl/strings/cord.h>

#include "server/inference/statistics.h"
#include "server/rpc/call.h"
#include "server/security/gate.h"

namespace deformd::server::oip {

// What the protocol's calls share.
struct Context {
  Statistics statistics = {};
  std::atomic<bool> ready = true;
  Frontend frontend;  // Last, so that its alarms end first.
};

struct Answer {
  absl::Status status;
  absl::Cord response;  // An encoded ModelInferResponse, with no outputs after a failure.
};

// Runs an encoded ModelInferRequest as a native call, which the result can abort. `on_answer` is
// called once, on any thread, and perhaps before this returns.
std::shared_ptr<Call> StartInference(Context& context, absl::Cord message, Call::Terms terms,
                                     std::function<void(Answer)> on_answer);

}  // namespace deformd::server::oip

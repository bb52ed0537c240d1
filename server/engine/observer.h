#pragma once

#include <cstdint>
#include <string_view>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "kernels/ops/operator.h"

namespace deformd::server {

// Where a request's time went. Upload, compute and download are its batch's.
struct Timing {
  absl::Duration queue = {};
  absl::Duration upload = {};
  absl::Duration compute = {};
  absl::Duration download = {};
  absl::Duration total = {};  // Filled in by the front end, which saw the request arrive.
  int batch_size = 0;
};

struct BatchReport {
  const Operator* op;
  int size;
  int64_t uploaded_bytes;
  int64_t downloaded_bytes;
};

struct RequestReport {
  const Operator* op;  // Null if the request named none that exists.
  absl::StatusCode code;
  Timing timing;  // Only if it succeeded.
  int64_t received_bytes;
  int64_t sent_bytes;
  // These two last only until OnRequest returns.
  std::string_view id = {};
  std::string_view error = {};
};

// Hears of finished work, from many threads at once, before the client does. This one ignores it.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void OnBatch(const BatchReport& /*batch*/) {}

  // Called by front ends, since a request can fail before it reaches the engine.
  virtual void OnRequest(const RequestReport& /*request*/) {}
};

}  // namespace deformd::server

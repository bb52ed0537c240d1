#pragma once

#include <string>
#include <vector>

#include <absl/time/time.h>

#include "client/weight_handle.h"
#include "kernels/core/host_tensor.h"

namespace deformd {

struct Request {
  std::string op;
  // Sent from where they lie, so leave their elements alone until the call ends.
  ByName<HostTensor> inputs = {};
  // More inputs, which servers keep. Only requests with equal weights share a launch.
  ByName<WeightHandle> weights = {};
  ByName<AttributeValue> attributes = {};
  std::vector<std::string> outputs = {};  // The wanted ones; empty for all.
};

// Where a request's time went in the server. Upload, compute and download are its batch's.
struct Timing {
  absl::Duration queue;
  absl::Duration upload;
  absl::Duration compute;
  absl::Duration download;
  absl::Duration total;
  int batch_size = 0;  // The requests that shared its launch, itself included.
};

struct Reply {
  ByName<HostTensor> outputs;
  Timing timing;
};

}  // namespace deformd

#pragma once

#include <string>
#include <vector>

#include <absl/time/time.h>

#include "client/weight_handle.h"
#include "kernels/core/host_tensor.h"

namespace deformd {

// Room for a tensor, from SharedRegion::Range. The tensor starts at its first byte.
struct RegionRange {
  std::string region;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct SharedTensor {
  TensorSpec spec;
  RegionRange range;
};

struct Request {
  std::string op;
  // Sent from where they lie, so leave their elements alone until the call ends.
  ByName<HostTensor> inputs = {};
  // More inputs, which servers keep. Only requests with equal weights share a launch.
  ByName<WeightHandle> weights = {};
  ByName<AttributeValue> attributes = {};
  std::vector<std::string> outputs = {};  // The wanted ones; empty for all.
  // More inputs, which lie in shared regions, and where to put outputs instead of sending them.
  ByName<SharedTensor> shared_inputs = {};
  ByName<RegionRange> shared_outputs = {};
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
  ByName<TensorSpec> shared_outputs;  // Those that are where the request asked.
  Timing timing;
  int failovers = 0;  // How often the request was sent again because a server was unavailable.
};

}  // namespace deformd

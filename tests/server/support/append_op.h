#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "kernels/core/host_tensor.h"
#include "server/engine/request.h"

namespace deformd::server {

// A call of a test operator whose output is its input's bytes followed by its weight's. Its kernel
// only queues copies, so it runs on any device.
struct Append {
  std::string input = "input";
  std::string weight = "weight";
  DType weight_dtype = DType::kUint8;
  uint64_t fault = 0;
  int64_t scratch_bytes = 0;   // Beyond what it uses.
  bool breaks_launch = false;  // After some of the launch's work is queued.

  // Called as each slice is queued. Such a request has a key of its own.
  std::function<void()> on_launch = nullptr;
  int64_t slices = 1;  // Each does all of the work. More than one needs `on_launch`.

  ByName<HostTensor> Inputs() const;
  SharedPlan MakePlan() const;
};

}  // namespace deformd::server

#pragma once

#include <absl/status/statusor.h>

#include "kernels/runtime/device.h"

namespace deformd::server {

// Takes a small request for each operator and common type through an engine on `device`, which
// loads their kernels, and compares the results with the CPU's. Gives the number of requests.
absl::StatusOr<int> RunSelfCheck(Device& device);

}  // namespace deformd::server

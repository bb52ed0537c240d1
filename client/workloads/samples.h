#pragma once

#include <cstdint>
#include <vector>

#include "kernels/core/host_tensor.h"

namespace deformd {

// A request of a few kilobytes for each operator that has workloads, forward and backward.
// `dtype` is a floating type.
std::vector<HostRequest> SampleRequests(DType dtype, uint64_t seed = 1);

}  // namespace deformd

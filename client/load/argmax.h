#pragma once

#include <absl/status/status.h>

#include "kernels/core/host_tensor.h"

namespace deformd::load {

// DATA_LOSS unless, wherever border_align's `got` and `want` differ, the value at `got`'s point is
// within tolerance of that at `want`'s and is not a later exact tie. Devices round differently.
absl::Status CompareArgmax(const HostRequest& request, const HostTensor& got,
                           const HostTensor& want);

}  // namespace deformd::load

#pragma once

#include <span>

#include <cuda_runtime_api.h>

#include "kernels/core/dtype.h"
#include "kernels/ops/sampling/blocked_maps.h"

namespace deformd::sampling {

// Each view is the whole tensor that its maps are copied from.
cudaError_t LaunchCopyToBlocks(std::span<const BlockedView<const void*>> copies, DType dtype,
                               cudaStream_t stream);

}  // namespace deformd::sampling

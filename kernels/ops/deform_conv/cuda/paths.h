#pragma once

#include "kernels/ops/operator.h"

namespace deformd::conv::gpu {

// Sampling fused with Hopper's wgmma, or with the mma.sync of any GPU.
Path WgmmaPath();
Path MmaPath();

// Sampling into columns, then cuBLASLt. It takes any shape and type.
Path ColumnsPath();

// The same with float32 arithmetic, for GPUs whose tensor cores lack bfloat16.
Path PlainColumnsPath();

}  // namespace deformd::conv::gpu

#pragma once

#include "kernels/ops/steps.h"

namespace deformd::conv::cpu {

// Copies each image to channels-last planes. Each thread then samples the columns of a tile of
// pixels and multiplies them while they are in its cache. Half precision is computed in float32.
KernelMaker MakeForwardKernel;

// The same, with each tile first deriving its own offsets and mask.
KernelMaker MakePackKernel;

}  // namespace deformd::conv::cpu

#pragma once

#include "kernels/ops/steps.h"

namespace deformd::conv::cpu {

// Takes a few tiles of pixels at a time. Threads first share out the tiles, to find the columns and
// their gradients, and then the sums, each of which takes the tiles in order. So no result depends
// on the number of threads, and nothing needs an atomic or a private copy.
KernelMaker MakeBackwardKernel;

}  // namespace deformd::conv::cpu

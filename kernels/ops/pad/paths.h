#pragma once

#include "kernels/ops/steps.h"

namespace deformd::pad {

KernelMaker MakeCpuForward;
KernelMaker MakeCpuBackward;
KernelMaker MakeCudaForward;
KernelMaker MakeCudaBackward;

}  // namespace deformd::pad

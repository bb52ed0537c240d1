#pragma once

#include "kernels/ops/steps.h"

namespace deformd::border {

Fit BlockedFit(const Problem& problem, const Target& target);
Fit CudaBlockedFit(const Problem& problem, const Target& target);

KernelMaker MakeCpuBlocked;
KernelMaker MakeCpuDirect;
KernelMaker MakeCpuBackward;
KernelMaker MakeCudaBlocked;
KernelMaker MakeCudaDirect;
KernelMaker MakeCudaBackward;

}  // namespace deformd::border

#pragma once

#include <memory>

#include "kernels/ops/deform_conv/cuda/params.h"
#include "kernels/ops/operator.h"

namespace deformd::conv::gpu {

std::unique_ptr<Kernel> MakeBackwardKernel(const Problem& problem, Operand operand,
                                           const Target& target);

}  // namespace deformd::conv::gpu

#pragma once

#include <memory>

#include "kernels/ops/deform_conv/cuda/recipe.h"

namespace deformd::conv::gpu {

std::unique_ptr<Kernel> MakeForwardKernel(Recipe recipe, const Target& target);

}  // namespace deformd::conv::gpu

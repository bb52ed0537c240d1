#pragma once

#include <memory>

#include "kernels/ops/deform_conv/cuda/recipe.h"
#include "kernels/ops/deform_conv/validate.h"

namespace deformd::conv::gpu {

std::unique_ptr<Kernel> MakePackKernel(const pack::PackShape& shape, Recipe predictor,
                                       Recipe deformable, const Target& target);

}  // namespace deformd::conv::gpu

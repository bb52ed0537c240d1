#include "kernels/ops/border_align/side.h"
#include "kernels/ops/sampling/scatter.cuh"

template struct deformd::sampling::ScatterKernels<deformd::border::View>;

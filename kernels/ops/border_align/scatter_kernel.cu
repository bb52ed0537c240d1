#include "kernels/ops/border_align/side.h"
#include "kernels/ops/sampling/scatter_resident.cuh"
#include "kernels/ops/sampling/scatter_spread.cuh"

template struct deformd::sampling::ScatterKernels<deformd::border::View>;

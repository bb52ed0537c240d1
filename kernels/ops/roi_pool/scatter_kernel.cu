#include "kernels/ops/roi_pool/direct.h"
#include "kernels/ops/sampling/scatter_resident.cuh"
#include "kernels/ops/sampling/scatter_spread.cuh"

template struct deformd::sampling::ScatterKernels<deformd::pool::View>;

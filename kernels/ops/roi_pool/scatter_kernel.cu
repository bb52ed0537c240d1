#include "kernels/ops/roi_pool/direct.h"
#include "kernels/ops/sampling/scatter.cuh"

template struct deformd::sampling::ScatterKernels<deformd::pool::View>;

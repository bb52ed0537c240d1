#pragma once

#include <vector>

#include "kernels/ops/operator.h"

// Each operator's CUDA paths, in the order in which planning tries them.
namespace deformd::conv::gpu {

#ifdef DEFORMD_CUDA
std::vector<Path> ForwardPaths();
std::vector<Path> BackwardPaths();
std::vector<Path> PackPaths();
#else
inline std::vector<Path> ForwardPaths() { return {}; }
inline std::vector<Path> BackwardPaths() { return {}; }
inline std::vector<Path> PackPaths() { return {}; }
#endif

}  // namespace deformd::conv::gpu

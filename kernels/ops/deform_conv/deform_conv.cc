#include "kernels/ops/deform_conv/deform_conv.h"

#include "kernels/ops/deform_conv/cpu/backward.h"
#include "kernels/ops/deform_conv/cpu/forward.h"
#include "kernels/ops/deform_conv/cuda/paths.h"
#include "kernels/ops/deform_conv/schemas.h"
#include "kernels/ops/deform_conv/validate.h"

namespace deformd::conv {
namespace {

std::vector<Path> ForwardPaths() {
  return {
      {"tiles", DeviceKind::kCpu, cpu::MakeForwardKernel},
#ifdef DEFORMD_CUDA
      gpu::WgmmaPath(),
      gpu::MmaPath(),
      gpu::ColumnsPath(),
      gpu::PlainColumnsPath(),
#endif
  };
}

std::vector<Path> BackwardPaths() {
  return {
      {"tiles", DeviceKind::kCpu, cpu::MakeBackwardKernel},
#ifdef DEFORMD_CUDA
#endif
  };
}

std::vector<Path> PackPaths() {
  return {
      {"tiles", DeviceKind::kCpu, cpu::MakePackKernel},
#ifdef DEFORMD_CUDA
#endif
  };
}

}  // namespace

Operator ForwardOperator() { return {ForwardSchema(), InferOutputs, ForwardPaths()}; }

Operator BackwardOperator() { return {BackwardSchema(), backward::InferOutputs, BackwardPaths()}; }

Operator PackOperator() { return {PackSchema(), pack::InferOutputs, PackPaths()}; }

}  // namespace deformd::conv

#pragma once

#include <cuda_runtime_api.h>

namespace deformd::saboteur {

void LaunchFault(cudaStream_t stream);
void LaunchHang(cudaStream_t stream);

}  // namespace deformd::saboteur

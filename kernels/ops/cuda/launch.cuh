#pragma once

#include <algorithm>
#include <cstdint>

#include <cuda_runtime.h>

#include "kernels/core/portable.h"

namespace deformd {

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  // If given, shared memory is set aside for only this many blocks, and L1 gets the rest.
  int resident = 0;
  // Where the GPU can, lets the kernel start while the one before it on the stream still runs. It
  // then calls AwaitPreviousKernel before it touches anything that that one reads or writes.
  bool overlap = false;
};

inline int DeviceAttribute(cudaDeviceAttr attribute) {
  int ordinal = 0;
  int value = 1;
  cudaGetDevice(&ordinal);
  cudaDeviceGetAttribute(&value, attribute, ordinal);
  return value;
}

// The share of a multiprocessor's shared memory that the grid's resident blocks need.
inline unsigned SharedPercent(const Grid& grid) {
  constexpr int kReservedBytes = 1024;
  const int capacity = DeviceAttribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  return std::min(CeilDiv(100 * grid.resident * (grid.shared_bytes + kReservedBytes), capacity),
                  100);
}

template <typename Params>
cudaError_t LaunchKernel(void (*kernel)(Params), const Grid& grid, const Params& params,
                         cudaStream_t stream) {
  if (grid.blocks == 0) return cudaSuccess;
  cudaFuncAttributes code{};
  cudaError_t error =
      grid.shared_bytes > 0 || grid.overlap ? cudaFuncGetAttributes(&code, kernel) : cudaSuccess;
  // The limit belongs to the kernel, which other threads may be launching with more: ask for all.
  if (error == cudaSuccess && grid.shared_bytes > code.maxDynamicSharedSizeBytes) {
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 DeviceAttribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) -
                                     static_cast<int>(code.sharedSizeBytes));
  }
  if (error != cudaSuccess) return error;

  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  // Code for an older GPU cannot wait, even where a newer one runs it.
  if (grid.overlap && code.ptxVersion >= 90) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.resident > 0) {
    attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[count++].val.sharedMemCarveout = SharedPercent(grid);
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(static_cast<unsigned>(grid.blocks)),
                                  .blockDim = dim3(grid.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                  .stream = stream,
                                  .attrs = attributes,
                                  .numAttrs = count};
  return cudaLaunchKernelEx(&config, kernel, params);
}

// Lets the next kernel start once every block of this one has called this or ended.
__device__ __forceinline__ void AllowNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace deformd

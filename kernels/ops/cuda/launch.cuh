#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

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

struct KernelFacts {
  bool can_overlap = false;
  int processor_shared_bytes = 1;
};

// Lets a kernel have all the shared memory that the current device allows. Asking the runtime takes
// as long as a launch does, so each thread asks once.
inline cudaError_t ReadyKernel(const void* kernel, KernelFacts& facts) {
  thread_local std::map<std::pair<int, const void*>, KernelFacts> known;
  int ordinal = 0;
  cudaGetDevice(&ordinal);
  if (const auto found = known.find({ordinal, kernel}); found != known.end()) {
    facts = found->second;
    return cudaSuccess;
  }
  cudaFuncAttributes code{};
  cudaError_t error = cudaFuncGetAttributes(&code, kernel);
  if (error != cudaSuccess) return error;
  int most = 0;
  cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal);
  cudaDeviceGetAttribute(&facts.processor_shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                         ordinal);
  facts.can_overlap = code.ptxVersion >= 90;
  error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               most - static_cast<int>(code.sharedSizeBytes));
  if (error == cudaSuccess) known[{ordinal, kernel}] = facts;
  return error;
}

// The share of a multiprocessor's shared memory that the grid's resident blocks need.
inline unsigned SharedPercent(const Grid& grid, const KernelFacts& facts) {
  constexpr int kReservedBytes = 1024;
  const int needed = grid.resident * (grid.shared_bytes + kReservedBytes);
  return std::min(CeilDiv(100 * needed, facts.processor_shared_bytes), 100);
}

template <typename Params>
cudaError_t LaunchKernel(void (*kernel)(Params), const Grid& grid, const Params& params,
                         cudaStream_t stream) {
  if (grid.blocks == 0) return cudaSuccess;
  KernelFacts facts;
  if (grid.shared_bytes > 0 || grid.overlap || grid.resident > 0) {
    const cudaError_t error = ReadyKernel(reinterpret_cast<const void*>(kernel), facts);
    if (error != cudaSuccess) return error;
  }

  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  // Code for an older GPU cannot wait, even where a newer one runs it.
  if (grid.overlap && facts.can_overlap) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.resident > 0) {
    attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[count++].val.sharedMemCarveout = SharedPercent(grid, facts);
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

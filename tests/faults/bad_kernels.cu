#include <cstdint>

#include "tests/faults/bad_kernels.h"

namespace deformd::saboteur {
namespace {

__global__ void Write(volatile int* address) { *address = 1; }

__device__ uint64_t Nanoseconds() {
  uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void Spin(uint64_t nanoseconds) {
  const uint64_t start = Nanoseconds();
  while (Nanoseconds() - start < nanoseconds) {
  }
}

}  // namespace

void LaunchFault(cudaStream_t stream) { Write<<<1, 1, 0, stream>>>(nullptr); }
void LaunchHang(cudaStream_t stream) { Spin<<<1, 1, 0, stream>>>(4'000'000'000); }

}  // namespace deformd::saboteur

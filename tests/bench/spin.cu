#include "kernels/runtime/cuda_stream.h"
#include "tests/bench/spin.h"

namespace deformd::bench {
namespace {

__global__ void SpinKernel(int64_t cycles) {
  const int64_t start = clock64();
  while (clock64() - start < cycles) {
  }
}

}  // namespace

absl::Status Spin(Stream& stream, int64_t cycles) {
  SpinKernel<<<1, 1, 0, CudaStream::Activate(stream)>>>(cycles);
  return CudaStatus(cudaGetLastError(), "launching the spin kernel");
}

}  // namespace deformd::bench

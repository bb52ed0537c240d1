// Two calls that every batch but a tiny one makes, in place of the CUDA runtime's own.

#include <cstdlib>

#include <dlfcn.h>
#include <unistd.h>

#include "tests/faults/bad_kernels.h"
#include "tests/faults/saboteur.h"

namespace saboteur = deformd::saboteur;

namespace {

std::string PathOf(const char* trigger) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
  const char* const folder = std::getenv(saboteur::kFolderVariable);
  return folder == nullptr ? "" : std::string(folder) + "/" + trigger;
}

template <typename Function>
Function* Real(Function* /*ours*/, const char* name) {
  // RTLD_NEXT would miss it in a program that loads the runtime before this library.
  void* const runtime = dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(dlsym(runtime, name));
}

}  // namespace

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (unlink(PathOf(saboteur::kFault).c_str()) == 0) saboteur::LaunchFault(stream);
  if (unlink(PathOf(saboteur::kHang).c_str()) == 0) saboteur::LaunchHang(stream);
  return Real(cudaEventRecord, "cudaEventRecord")(event, stream);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those are not in our style.
cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  if (bytes >= 1 << 20 && access(PathOf(saboteur::kStarve).c_str(), F_OK) == 0) {
    bytes = size_t{1} << 40;
  }
  return Real(cudaMallocFromPoolAsync, "cudaMallocFromPoolAsync")(data, bytes, pool, stream);
}

#pragma once

#include <absl/status/statusor.h>
#include <cuda_runtime_api.h>

#include "kernels/runtime/cuda_handle.h"

namespace deformd {

// A second stream, for a chain of short kernels that would leave the GPU idle if it ran alone.
// Whoever queues work on it rejoins before returning, so callers see only their own stream.
class SideStream {
 public:
  // The calling thread's, on its current device.
  static absl::StatusOr<SideStream*> Current();

  cudaStream_t handle() const { return stream_.get(); }

  // Holds back later work here until all that is now queued on `main` is done.
  absl::Status Follow(cudaStream_t main) { return Order(main, handle()); }

  // The other way round.
  absl::Status Rejoin(cudaStream_t main) { return Order(handle(), main); }

 private:
  absl::Status Order(cudaStream_t earlier, cudaStream_t later);

  CudaHandle<cudaStream_t, cudaStreamDestroy> stream_;
  CudaHandle<cudaEvent_t, cudaEventDestroy> event_;
};

}  // namespace deformd

#include "kernels/runtime/side_stream.h"

#include <map>

#include "kernels/core/error.h"

namespace deformd {

absl::StatusOr<SideStream*> SideStream::Current() {
  thread_local std::map<int, SideStream> of_device;
  const auto check = [](cudaError_t error) { return CudaStatus(error, "creating a stream"); };
  int ordinal = 0;
  ABSL_RETURN_IF_ERROR(check(cudaGetDevice(&ordinal)));
  SideStream& side = of_device[ordinal];
  if (side.event_.get() == nullptr) {
    ABSL_RETURN_IF_ERROR(
        check(cudaEventCreateWithFlags(side.event_.receive(), cudaEventDisableTiming)));
  }
  if (side.handle() == nullptr) {
    // Short kernels go first, or each would wait for a long one's every block to start.
    int highest = 0;
    ABSL_RETURN_IF_ERROR(check(cudaDeviceGetStreamPriorityRange(nullptr, &highest)));
    ABSL_RETURN_IF_ERROR(check(
        cudaStreamCreateWithPriority(side.stream_.receive(), cudaStreamNonBlocking, highest)));
  }
  return &side;
}

absl::Status SideStream::Order(cudaStream_t earlier, cudaStream_t later) {
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaEventRecord(event_.get(), earlier), "ordering streams"));
  return CudaStatus(cudaStreamWaitEvent(later, event_.get()), "ordering streams");
}

}  // namespace deformd

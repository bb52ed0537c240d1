#include "kernels/runtime/copies.h"

#include "kernels/core/error.h"

#ifdef DEFORMD_CUDA
#include "kernels/runtime/cuda_stream.h"
#endif

namespace deformd {

absl::Status Copies::Enqueue(Stream& stream) const {
#ifdef DEFORMD_CUDA
  if (sizes_.size() > 1 && dynamic_cast<CudaStream*>(&stream) != nullptr) {
    cudaMemcpyAttributes for_all{};
    for_all.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    size_t first = 0;
    return CudaStatus(
        cudaMemcpyBatchAsync(targets_.data(), sources_.data(), sizes_.data(), sizes_.size(),
                             &for_all, &first, /*numAttrs=*/1, CudaStream::Activate(stream)),
        "copying memory");
  }
#endif
  for (size_t index = 0; index < sizes_.size(); ++index) {
    ABSL_RETURN_IF_ERROR(stream.Copy(targets_[index], sources_[index], sizes_[index]));
  }
  return absl::OkStatus();
}

}  // namespace deformd

#include "kernels/ops/sampling/blocked.h"
#include "kernels/ops/sampling/blocked_launch.h"
#include "kernels/runtime/cuda_stream.h"

namespace deformd::sampling {

absl::Status CopyToBlocksOnGpu(std::span<const Piece> pieces, int input, Stream& stream) {
  absl::InlinedVector<BlockedView<const void*>, kMaxPieces> copies;
  for (const auto& [item, maps] : pieces) copies.push_back({item->inputs[input], maps});
  const DType dtype = pieces.front().item->problem->inputs[input]->dtype;
  return CudaStatus(LaunchCopyToBlocks(copies, dtype, CudaStream::Activate(stream)),
                    "launching the copy to channel blocks");
}

}  // namespace deformd::sampling

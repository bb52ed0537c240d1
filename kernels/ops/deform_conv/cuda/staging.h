#pragma once

#include <cstddef>

#include "kernels/ops/deform_conv/cuda/params.h"
#include "kernels/ops/deform_conv/cuda/slices.h"

namespace deformd::conv::gpu {

// Where a piece's first image starts, in a tensor whose images take `image_bytes`. Null stays null.
template <typename Void>
auto* FirstImage(Void* tensor, const PiecePlan& plan, int64_t image_bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return tensor ? static_cast<Byte*>(tensor) + plan.first_image * image_bytes : nullptr;
}

// The inputs that one slice has to stage.
class Staging {
 public:
  Staging(const LayerParams& params, std::byte* buffer)
      : params_{.layer = params.layer, .blocking = params.blocking, .count = 0, .list = {}},
        buffer_(buffer) {}

  // Gives where gathers will find the piece's images: in `input` if it has their form already.
  const std::byte* Add(const PiecePlan& plan, const void* input);

  bool empty() const { return params_.count == 0; }
  cudaError_t Launch(cudaStream_t stream) const { return LaunchStage(params_, stream); }

 private:
  StageParams params_;
  std::byte* buffer_;
};

// A request's whole tensors, but for `source`, which Staging gave. Any other may be null.
struct PieceTensors {
  const std::byte* source;
  const void* offset = nullptr;
  const void* mask = nullptr;
  void* output = nullptr;
};

Piece MakePiece(const LayerParams& params, const PiecePlan& plan, const PieceTensors& tensors);

}  // namespace deformd::conv::gpu

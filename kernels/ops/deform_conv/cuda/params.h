#pragma once

// The convolution's CUDA kernels, each behind one parameter struct and one launcher.

#include <cstddef>
#include <cstdint>

#include <cuda_runtime_api.h>

#include "kernels/ops/cuda/item_list.h"
#include "kernels/ops/deform_conv/cuda/blocking.h"

namespace deformd::conv::gpu {

// What the matrix units multiply.
enum class Operand : uint8_t {
  kNative,   // The data's own type.
  kSplit,    // float32 as two bfloat16 parts, in three products.
  kWidened,  // bfloat16 as float32, for GPUs without bfloat16 arithmetic.
};

enum class WeightLayout : uint8_t { kColumns, kMma, kWgmma };

struct PackParams {
  Layer layer;
  Blocking blocking;
  Operand operand;
  WeightLayout layout;
  const void* weight;    // (Co,C/G,kh,kw)
  const void* bias;      // (Co) or null
  void* packed_weights;  // See pack.cu.
  void* packed_bias;     // (blocks, padded_outputs), float32 or float64
};

cudaError_t LaunchPack(const PackParams& params, cudaStream_t stream);

// Consecutive images of one request, to be copied into the form that gathers read.
struct StageImages {
  const void* input;  // (images,C,pixels) or (images,pixels,C)
  void* staged;       // (images,pixels,pixel_vectors)
  int32_t images;
  int32_t pixels;
};

struct StageParams {
  Layer layer;
  Blocking blocking;
  int32_t count;
  StageImages list[kMaxLaunchItems];
};

cudaError_t LaunchStage(const StageParams& stage, cudaStream_t stream);

// A warp works on a patch: this many consecutive positions.
inline constexpr int kPatchPositions = 16;

// Four lanes finish this many consecutive output channels together.
inline constexpr int kQuadOutputs = 32;

// A run of one request's output pixels. Positions count through its images in tile order, and
// the pointers are to the first of those images.
struct Piece {
  const std::byte* source;  // The staged input.
  const void* offset;
  const void* mask;
  void* output;
  Extent extent;
  Divisor32 out_pixels;
  Divisor32 out_width;
  uint32_t channel_stride;  // In the offset, the mask and the output.
  int32_t first_position;
  int32_t positions;
  int32_t first_row;  // Its first position's row in `columns` and `partials`.
};

struct SliceParams {
  Layer layer;
  Blocking blocking;
  Operand operand;
  int32_t offset_bytes;  // Of one element.
  int32_t mask_bytes;    // Likewise, or 0 without a mask.
  bool follows_stage;    // The previous kernel on the stream is this slice's LaunchStage.
  const std::byte* weights;
  const void* bias;
  std::byte* columns;  // (products, rows, depth): the column path's samples.
  void* partials;      // (products, rows, padded_outputs), or null to write outputs directly.
  int32_t rows;
  ItemList<Piece> pieces;  // In units of patches.
};

// Samples into `columns`. With split operands, a row holds all low parts and then all high ones.
cudaError_t LaunchColumns(const SliceParams& params, cudaStream_t stream);

// Sample straight into the tensor cores. `tile` indexes the type's list in tiles.h.
cudaError_t LaunchFusedMma(const SliceParams& params, int tile, cudaStream_t stream);
cudaError_t LaunchFusedWgmma(const SliceParams& params, int tile, cudaStream_t stream);

// Sums `partials` over the splits, adds the bias and writes the outputs.
cudaError_t LaunchFinish(const SliceParams& params, cudaStream_t stream);

}  // namespace deformd::conv::gpu

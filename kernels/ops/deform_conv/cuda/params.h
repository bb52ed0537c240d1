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

// What every kernel knows of its layer.
struct LayerParams {
  Layer layer;
  Blocking blocking;
  Operand operand;
  int32_t offset_bytes = SizeOf(layer.offset_dtype);  // Of one element.
  int32_t mask_bytes = layer.has_mask ? SizeOf(layer.mask_dtype) : 0;
  // Of the tensors that hold them, which in a Pack layer are one and the same.
  int32_t mask_channels = layer.offset_groups * layer.taps();
  int32_t offset_channels = 2 * mask_channels;
};

// What a convolution is for.
enum class Role : uint8_t {
  kDeformable,
  // A Pack layer's first half: an ordinary convolution that writes the offset and the mask of its
  // second, in float32 or float64.
  kPredictor,
};

enum class WeightLayout : uint8_t { kColumns, kMma, kWgmma };

struct PackParams : LayerParams {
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

// Positions go through an image in strips of this many rows.
inline constexpr int kStripRows = 8;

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
  // From one channel to the next: 1 with channels last.
  uint32_t geometry_stride;
  uint32_t output_stride;
  int32_t first_position;
  int32_t positions;
  int32_t first_row;  // Its first position's row in `columns` and `partials`.
};

struct SliceParams : LayerParams {
  Role role = Role::kDeformable;
  int32_t first_mask_channel = 0;  // A predictor's outputs from here on go through a sigmoid.
  double mask_scale = 1;
  bool follows_stage = false;  // The previous kernel on the stream is this slice's LaunchStage.
  const std::byte* weights = nullptr;
  const void* bias = nullptr;
  std::byte* columns = nullptr;  // (products, rows, depth): the column path's samples.
  void* partials = nullptr;  // (products, rows, padded_outputs), or null to write outputs directly.
  int32_t rows = 0;
  ItemList<Piece> pieces = {};  // In units of patches.

  void Add(const Piece& piece) { pieces.Add(piece, CeilDiv(piece.positions, kPatchPositions)); }
};

// Samples into `columns`.
cudaError_t LaunchColumns(const SliceParams& params, cudaStream_t stream);

// Sample straight into the tensor cores. `tile` indexes the type's list in tiles.h.
cudaError_t LaunchFusedMma(const SliceParams& params, int tile, cudaStream_t stream);
cudaError_t LaunchFusedWgmma(const SliceParams& params, int tile, cudaStream_t stream);

// Sums `partials` over the splits, adds the bias and writes the outputs.
cudaError_t LaunchFinish(const SliceParams& params, cudaStream_t stream);

}  // namespace deformd::conv::gpu

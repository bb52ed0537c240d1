#pragma once

// The backward pass's CUDA kernels. They share one parameter struct, which describes one slice.
// A launcher does nothing where no gradient that it serves is wanted.
//
// A *row* is one output pixel of the slice, in raster order. A *column gradient* is the gradient of
// one sampled value. A *cell* is the square between four neighbouring pixels, with a ring of cells
// around the plane, and a *list* is the points of one offset group that landed in one cell.

#include <cstdint>

#include "kernels/ops/deform_conv/cuda/params.h"

namespace deformd::conv::gpu {

// grad_output is arranged in tiles of this many rows, with outputs padded to a multiple of this.
inline constexpr int kArrangedRows = 32;
inline constexpr int kArrangedOutputs = 8;

// A list's place among the sorted points.
struct alignas(8) ListRange {
  int32_t begin;
  int32_t end;
};

// The sorted points are cut into windows, and those that lie within one list are summed ahead, in
// parallel. So no thread's work is long, even where all points land in one cell.
struct PointLists {
  uint32_t* cells[2];   // Each point's cell; the sort moves them between the two.
  uint32_t* points[2];  // Their numbers: offset group and tap, then `row_bits` of row.
  int32_t row_bits;
  std::byte* sort_scratch;
  size_t sort_bytes;
  void* shares;       // By number: what a point gives each corner. See share.cuh.
  ListRange* ranges;  // (images, cells, offset_groups)
  int32_t window;     // A power of two.
  void* window_sums;  // (windows, offset_group_vectors, 4 corners, vector_channels)
};

struct BackwardParams : LayerParams {
  DType gradient_dtype = layer.dtype;  // Of column gradients.
  Divisor32 block_vectors = {};
  int32_t row_vectors = 0;  // Of one block: taps, then vectors, then padding.
  int32_t splits = 1;       // The rows' sum for grad_weight is cut into this many equal parts.
  int32_t processors = 1;
  bool boundary_slope = false;

  Piece piece = {};  // Its output is grad_output.
  int32_t images = 0;
  Divisor32 image_rows = {};
  int32_t rows = 0;  // The piece's positions, then zeros up to a multiple of `splits`.
  bool first_slice = false;

  const void* weights = nullptr;          // (blocks, depth, row_width)
  const int32_t* weight_order = nullptr;  // Every float16 weight is below 2 to this power.

  // grad_output as (blocks, rows, depth), where split operands are high, low and high again.
  void* arranged = nullptr;
  // float16 has too small a range for column gradients, so they come from a copy with each row
  // scaled by a power of two. Other types have no scales, and `scaled` is `arranged`.
  void* scaled = nullptr;
  float* row_scales = nullptr;  // (rows), to undo it.

  std::byte* column_gradients = nullptr;  // (blocks, rows, row_vectors)
  std::byte* columns = nullptr;           // The samples.
  PointLists lists = {};

  // Sums that later slices add to, in float32 or float64. Null if not needed.
  void* weight_sums = nullptr;  // (blocks, splits, sum_rows, sum_columns)
  void* bias_sums = nullptr;    // (bias_tiles, Co)
  int32_t bias_tiles = 0;
  void* input_sums = nullptr;  // One image of grad_input, while it is done in parts.

  // Null if not wanted. The first three point to the piece's first image.
  void* grad_input = nullptr;
  void* grad_offset = nullptr;
  void* grad_mask = nullptr;
  void* grad_weight = nullptr;
  void* grad_bias = nullptr;

  DEFORMD_PORTABLE bool wants_slopes() const {
    return grad_offset != nullptr || grad_mask != nullptr;
  }
  DEFORMD_PORTABLE int32_t depth() const {
    return blocking.padded_outputs * (operand == Operand::kSplit ? 3 : 1);
  }
  // With split operands, the product for grad_weight takes both parts of grad_output, so its sums
  // are twice as tall. Narrow columns give both their parts too; wide ones leave their low part to
  // a second product.
  DEFORMD_PORTABLE int32_t sum_rows() const {
    return blocking.padded_outputs * (operand == Operand::kSplit ? 2 : 1);
  }
  DEFORMD_PORTABLE int32_t sum_columns() const {
    const bool both = operand == Operand::kSplit && row_width() < blocking.padded_outputs;
    return row_width() * (both ? 2 : 1);
  }
  DEFORMD_PORTABLE int32_t row_width() const { return row_vectors * blocking.vector_channels; }
  DEFORMD_PORTABLE int32_t point_count() const { return piece.positions * mask_channels; }
  DEFORMD_PORTABLE uint32_t image_cells() const {
    return (piece.extent.height + 1U) * (piece.extent.width + 1U);
  }
};

// Writes `packed` and `order` in the form of BackwardParams' `weights` and `weight_order`.
cudaError_t LaunchPadWeights(const BackwardParams& params, const void* weight, void* packed,
                             int32_t* order, cudaStream_t stream);

// Writes `arranged`, `scaled` and `row_scales`, and adds to `bias_sums`.
cudaError_t LaunchArrange(const BackwardParams& params, cudaStream_t stream);

// The size of `sort_scratch` for up to this many points.
cudaError_t SortScratchBytes(int32_t points, size_t& bytes);

// Fills `lists`, up to its windows, and leaves the sorted cells and points first of each two.
cudaError_t LaunchInvert(BackwardParams& params, cudaStream_t stream);

// From `lists` and `column_gradients` to grad_input, or to `input_sums` before an image's end.
cudaError_t LaunchInputGradient(const BackwardParams& params, cudaStream_t stream);

// Samples the input, for those of `columns`, grad_offset and grad_mask that are not null.
cudaError_t LaunchPointGradients(const BackwardParams& params, cudaStream_t stream);

// From `weight_sums` and `bias_sums` to grad_weight and grad_bias.
cudaError_t LaunchWeightGradients(const BackwardParams& params, cudaStream_t stream);

// The bytes of one entry of `shares`.
constexpr int ShareBytes(DType dtype) { return 4 * SizeOf(dtype); }

}  // namespace deformd::conv::gpu

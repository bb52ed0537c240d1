#pragma once

#include <cstdint>

#include "kernels/ops/deform_conv/shape.h"
#include "kernels/ops/divisor.h"

namespace deformd::conv::gpu {

using Divisor32 = Divisor<int32_t>;

// A step takes one cache line's worth of samples from each output pixel.
inline constexpr int kStepVectors = 8;
inline constexpr int kStepBytes = 128;

// How a layer's channels are arranged for 16-byte gathers and cut into matrix products.
//
// Weight groups too narrow for a tensor core merge into *blocks* with block-diagonal weights. A
// *cell* is a run of channels within one block and one offset group; padding each cell to whole
// 16-byte *vectors* gives the *staged* channels, so a vector needs only one sampling point.
//
// A block's sum runs in *steps*. A step's *slots* hold a *chunk* of vectors for one tap or, where
// a block is narrower than a step, all of its vectors for several taps. Taps come innermost, since
// they read the same neighbourhood. The steps may be cut into *splits* that are summed apart.
struct Blocking {
  int32_t vector_channels;
  int32_t cell_channels;
  Divisor32 cell_vectors;
  Divisor32 offset_group_vectors;
  int32_t pixel_vectors;

  int32_t blocks;
  int32_t block_vectors;
  int32_t block_outputs;
  int32_t padded_outputs;

  Divisor32 chunk_vectors;
  Divisor32 chunk_groups;  // The most offset groups that one chunk spans.
  Divisor32 chunk_steps;
  int32_t step_taps;
  Divisor32 step_points;  // For each pixel: step_taps times chunk_groups.
  Divisor32 kernel_width;

  int32_t steps;
  int32_t splits;
  Divisor32 split_steps;

  // The input channel that leads a staged vector, and how many of the vector's are real.
  struct Source {
    int32_t channel;
    int32_t count;
  };
  DEFORMD_PORTABLE Source SourceOf(int32_t vector) const {
    const int32_t within = vector % cell_vectors * vector_channels;
    const int32_t left = cell_channels - within;
    return {vector / cell_vectors * cell_channels + within,
            left < vector_channels ? left : vector_channels};
  }

  // What a slot holds: a vector of the block, and a tap. Either may lie past the end.
  DEFORMD_PORTABLE int32_t VectorAt(int32_t chunk, int32_t slot) const {
    return chunk * chunk_vectors.value() + slot % chunk_vectors;
  }
  DEFORMD_PORTABLE int32_t TapAt(int32_t chunk_step, int32_t slot) const {
    return chunk_step * step_taps + slot / chunk_vectors;
  }

  // Whether all slots of a step sample the same point.
  DEFORMD_PORTABLE bool one_point() const { return step_points.value() == 1; }

  DEFORMD_PORTABLE int64_t pixel_bytes() const {
    return int64_t{pixel_vectors} * (kStepBytes / kStepVectors);
  }

  // Each block and split is one product.
  DEFORMD_PORTABLE int32_t products() const { return blocks * splits; }
  DEFORMD_PORTABLE int32_t padded_steps() const { return splits * split_steps.value(); }

  // Cuts the steps into at most `count` splits of equal length, the last perhaps shorter.
  void Split(int32_t count);
};

// With one split, and outputs padded to a multiple of `output_tile`.
Blocking MakeBlocking(const Layer& layer, int output_tile);

}  // namespace deformd::conv::gpu

#include "kernels/ops/deform_conv/cuda/blocking.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace deformd::conv::gpu {
namespace {

int32_t ChunkGroups(int32_t block_vectors, int32_t group_vectors) {
  if (group_vectors % block_vectors == 0) return 1;
  // Chunks and groups both start at multiples of this.
  const int32_t grain = std::gcd(std::gcd(block_vectors, kStepVectors), group_vectors);
  return CeilDiv(std::min(block_vectors, kStepVectors) - grain, group_vectors) + 1;
}

Blocking Arrange(const Layer& layer, int32_t blocks, int output_tile) {
  const int32_t vector_channels = kStepBytes / kStepVectors / SizeOf(layer.dtype);
  const int32_t cell = std::gcd(layer.channels / blocks, layer.offset_group_channels());
  const int32_t cell_vectors = CeilDiv(cell, vector_channels);
  const int32_t pixel_vectors = layer.channels / cell * cell_vectors;
  const int32_t block_vectors = pixel_vectors / blocks;
  const int32_t group_vectors = pixel_vectors / layer.offset_groups;
  const auto chunk_vectors =
      static_cast<int32_t>(std::bit_ceil<uint32_t>(std::min(block_vectors, kStepVectors)));
  const int32_t chunk_groups = ChunkGroups(block_vectors, group_vectors);
  const int32_t step_taps = kStepVectors / chunk_vectors;
  const int32_t chunk_steps = CeilDiv(layer.taps(), step_taps);
  const int32_t steps = CeilDiv(block_vectors, chunk_vectors) * chunk_steps;
  return {
      .vector_channels = vector_channels,
      .cell_channels = cell,
      .cell_vectors = Divisor32(cell_vectors),
      .offset_group_vectors = Divisor32(group_vectors),
      .pixel_vectors = pixel_vectors,
      .blocks = blocks,
      .block_vectors = block_vectors,
      .block_outputs = layer.out_channels / blocks,
      .padded_outputs = RoundUp(layer.out_channels / blocks, output_tile),
      .chunk_vectors = Divisor32(chunk_vectors),
      .chunk_groups = Divisor32(chunk_groups),
      .chunk_steps = Divisor32(chunk_steps),
      .step_taps = step_taps,
      .step_points = Divisor32(step_taps * chunk_groups),
      .kernel_width = Divisor32(layer.columns.size),
      .steps = steps,
      .splits = 1,
      .split_steps = Divisor32(steps),
  };
}

// Sampling a step takes about as long as multiplying it into this many outputs.
constexpr int64_t kOutputsPerGather = 256;

int64_t Cost(const Blocking& blocking) {
  // Setting up a block and writing its outputs cost about two steps.
  return int64_t{blocking.blocks} * (blocking.steps + 2) *
         (kOutputsPerGather + blocking.padded_outputs);
}

}  // namespace

void Blocking::Split(int32_t count) {
  split_steps = Divisor32(CeilDiv(steps, count));
  splits = CeilDiv(steps, split_steps.value());
}

Blocking MakeBlocking(const Layer& layer, int output_tile) {
  constexpr int32_t kMaxMergedGroups = 256;
  Blocking best = Arrange(layer, layer.groups, output_tile);
  for (int32_t merged = 2; merged <= std::min(layer.groups, kMaxMergedGroups); ++merged) {
    if (layer.groups % merged != 0) continue;
    const Blocking candidate = Arrange(layer, layer.groups / merged, output_tile);
    if (Cost(candidate) < Cost(best)) best = candidate;
  }
  return best;
}

}  // namespace deformd::conv::gpu

#pragma once

#include <cstdint>

#include "kernels/ops/deform_conv/cuda/params.h"
#include "kernels/ops/deform_conv/cuda/tiles.h"

namespace deformd::conv::gpu {

// A fused kernel's grid goes through output tiles, then splits, blocks and patches, so thread
// blocks that run together read the same input.
struct FusedParams {
  FusedParams(const SliceParams& params, const Tile& tile)
      : output_tiles(CeilDiv(params.blocking.padded_outputs, tile.outputs)),
        splits(params.blocking.splits),
        blocks(params.blocking.blocks),
        jobs(CeilDiv(params.pieces.units(), tile.warps) * params.blocking.products() *
             output_tiles.value()),
        slice(params) {}

  Divisor32 output_tiles;
  Divisor32 splits;
  Divisor32 blocks;
  int32_t jobs;
  SliceParams slice;
};

// What one thread block computes.
struct Job {
  __device__ __forceinline__ Job(const FusedParams& params, int outputs, int warps) {
    const Blocking& blocking = params.slice.blocking;
    const auto index = static_cast<int32_t>(blockIdx.x);
    const int32_t split = index / params.output_tiles % params.splits;
    const int32_t rest = index / params.output_tiles / params.splits;
    first_patch = rest / params.blocks * warps;
    block = rest % params.blocks;
    product = block * blocking.splits + split;
    first_step = split * blocking.split_steps.value();
    end_step = min(first_step + blocking.split_steps.value(), blocking.steps);
    first_output = index % params.output_tiles * outputs;
    output_count = min(outputs, blocking.padded_outputs - first_output);
  }

  __device__ __forceinline__ const std::byte* Weights(const SliceParams& params,
                                                      int32_t step) const {
    const int64_t matrix = int64_t{block} * params.blocking.padded_steps() + step;
    return params.weights + (matrix * params.blocking.padded_outputs + first_output) * kStepBytes;
  }

  int32_t first_patch;
  int32_t product;
  int32_t block;
  int32_t first_step;
  int32_t end_step;
  int32_t first_output;
  int32_t output_count;
};

}  // namespace deformd::conv::gpu

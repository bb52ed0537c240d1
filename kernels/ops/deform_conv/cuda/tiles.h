#pragma once

#include <array>

namespace deformd::conv::gpu {

// The fused kernels pad each block's outputs to a multiple of this.
inline constexpr int kFusedOutputTile = 64;

// The shape of a fused kernel's thread block, as its registers allow. It does not change the
// result's bits.
struct Tile {
  int outputs;
  int warps;
  int resident;  // Blocks that share a multiprocessor.
  int rows_ahead;
  // On an H100, for all resident blocks: a step, and the set-up and stores around the steps.
  int step_nanoseconds;
  int fixed_nanoseconds;
  int lone_percent = 0;  // The least share of those times that fewer blocks take.
};

// float32 keeps a second set of sums, so it has room for half as many outputs. Predictors are
// fused in half precision only.
struct WgmmaTiles {
  static constexpr std::array kHalf = {
      Tile{64, 8, 2, 1, 1300, 3500},
      Tile{128, 8, 1, 2, 800, 3000},
      Tile{256, 8, 1, 2, 1080, 5000},
  };
  static constexpr std::array kFloat = {
      Tile{64, 12, 1, 1, 1200, 3500},
      Tile{128, 8, 1, 1, 1050, 4000},
  };
  static constexpr std::array kPredictor = {
      Tile{64, 8, 2, 2, 850, 3500, 85},
      Tile{128, 8, 2, 2, 1150, 4000, 70},
  };
};

struct MmaTiles {
  static constexpr std::array kHalf = {
      Tile{64, 8, 2, 1, 1800, 3500},
      Tile{128, 8, 1, 2, 1400, 3000},
  };
  static constexpr std::array kFloat = {
      Tile{64, 4, 3, 1, 1600, 3500},
  };
  static constexpr std::array kPredictor = {
      Tile{64, 8, 2, 2, 1000, 3500, 75},
  };
};

}  // namespace deformd::conv::gpu

#include <algorithm>
#include <limits>
#include <span>

#include "kernels/ops/deform_conv/cuda/recipe.h"
#include "kernels/ops/deform_conv/cuda/tiles.h"
#include "kernels/runtime/cuda_handle.h"

namespace deformd::conv::gpu {
namespace {

// One of the two fused kernels.
struct Engine {
  WeightLayout layout;
  std::span<const Tile> half_tiles;
  std::span<const Tile> float_tiles;
  std::span<const Tile> predictor_tiles;
  cudaError_t (*launch)(const SliceParams&, int, cudaStream_t);

  std::span<const Tile> TilesFor(DType dtype, Role role) const {
    if (role == Role::kPredictor) return predictor_tiles;
    return IsHalfPrecision(dtype) ? half_tiles : float_tiles;
  }
};

constexpr Engine kWgmmaEngine{WeightLayout::kWgmma, WgmmaTiles::kHalf, WgmmaTiles::kFloat,
                              WgmmaTiles::kPredictor, LaunchFusedWgmma};
constexpr Engine kMmaEngine{WeightLayout::kMma, MmaTiles::kHalf, MmaTiles::kFloat,
                            MmaTiles::kPredictor, LaunchFusedMma};

struct Estimate {
  double nanoseconds;
  int tile;

  auto operator<=>(const Estimate&) const = default;
};

// The busiest multiprocessor sets the time.
Estimate FastestTile(std::span<const Tile> tiles, const Blocking& blocking, int64_t patches,
                     int processors) {
  Estimate best{std::numeric_limits<double>::infinity(), 0};
  for (int index = 0; index < std::ssize(tiles); ++index) {
    const Tile& tile = tiles[index];
    const int64_t jobs = CeilDiv(patches, tile.warps) * blocking.products() *
                         CeilDiv(blocking.padded_outputs, tile.outputs);
    const double rounds = std::max(static_cast<double>(CeilDiv(jobs, processors)) / tile.resident,
                                   tile.lone_percent / 100.0);
    const double job =
        1.0 * blocking.split_steps.value() * tile.step_nanoseconds + tile.fixed_nanoseconds;
    best = std::min(best, {rounds * job, index});
  }
  return best;
}

// Splitting the sum fills the GPU from few pixels, at the price of finishing the partial sums.
// It changes the result's bits, so it follows from the request's own size; few counts are tried,
// so that requests of similar sizes share launches.
Blocking SplitToFill(std::span<const Tile> tiles, const ConvShape& conv, int processors) {
  constexpr double kFinishNanoseconds = 3500;
  constexpr double kPartialsPerNanosecond = 1500;
  const int64_t positions = conv.extent.images * conv.extent.out_pixels();
  Blocking blocking = MakeBlocking(conv.layer, kFusedOutputTile);
  Blocking best = blocking;
  double best_nanoseconds = std::numeric_limits<double>::infinity();
  for (int32_t splits : {1, 2, 3, 4, 6, 8, 12, 18, 32}) {
    blocking.Split(splits);
    double nanoseconds =
        FastestTile(tiles, blocking, CeilDiv(positions, kPatchPositions), processors).nanoseconds;
    if (blocking.splits > 1) {
      const double partials = 1.0 * blocking.products() * blocking.padded_outputs * positions;
      nanoseconds += kFinishNanoseconds + partials / kPartialsPerNanosecond;
    }
    if (nanoseconds < best_nanoseconds) {
      best = blocking;
      best_nanoseconds = nanoseconds;
    }
  }
  return best;
}

template <const Engine& kEngine>
Recipe FusedRecipe(const ConvShape& conv, Role role, const Target& target) {
  const int processors = target.device.processors;
  const std::span<const Tile> tiles = kEngine.TilesFor(conv.layer.dtype, role);
  const auto multiply = [tiles, processors](const SliceParams& params, cudaStream_t stream) {
    const Estimate fastest = FastestTile(tiles, params.blocking, params.pieces.units(), processors);
    return CudaStatus(kEngine.launch(params, fastest.tile, stream), "convolving");
  };
  const Operand operand = IsHalfPrecision(conv.layer.dtype) ? Operand::kNative : Operand::kSplit;
  return {.params = {conv.layer, SplitToFill(tiles, conv, processors), operand},
          .role = role,
          .layout = kEngine.layout,
          .variant = "",
          .make_multiply = [multiply] { return Multiply(multiply); }};
}

Fit WgmmaFit(const Layer& layer, const Target& target) {
  const bool able = target.device.compute_capability == 90 && layer.dtype != DType::kFloat64;
  return able ? Fit::kGood : Fit::kUnable;
}

Fit MmaFit(const Layer& layer, const Target& target) {
  if (layer.dtype == DType::kFloat64) return Fit::kUnable;
  if (layer.dtype != DType::kFloat16 && target.device.compute_capability < 80) return Fit::kUnable;
  // Each tile of outputs samples anew. For wide layers columns are cheaper, unless the sum is
  // so short that their partial sums dominate.
  constexpr int32_t kShortSteps = 4;
  const Blocking blocking = MakeBlocking(layer, kFusedOutputTile);
  const int widest = IsHalfPrecision(layer.dtype) ? MmaTiles::kHalf.back().outputs
                                                  : 2 * MmaTiles::kFloat.back().outputs;
  return blocking.padded_outputs <= widest || blocking.steps <= kShortSteps ? Fit::kGood
                                                                            : Fit::kAble;
}

}  // namespace

const Method kWgmma{"wgmma", WgmmaFit, FusedRecipe<kWgmmaEngine>};
const Method kMma{"mma", MmaFit, FusedRecipe<kMmaEngine>};

}  // namespace deformd::conv::gpu

#include <algorithm>
#include <limits>
#include <span>

#include "kernels/ops/deform_conv/cuda/conv_kernel.h"
#include "kernels/ops/deform_conv/cuda/paths.h"
#include "kernels/ops/deform_conv/cuda/tiles.h"
#include "kernels/ops/deform_conv/validate.h"
#include "kernels/runtime/cuda_handle.h"

namespace deformd::conv::gpu {
namespace {

// One of the two fused kernels.
struct Engine {
  WeightLayout layout;
  std::span<const Tile> half_tiles;
  std::span<const Tile> float_tiles;
  cudaError_t (*launch)(const SliceParams&, int, cudaStream_t);

  std::span<const Tile> TilesFor(DType dtype) const {
    return IsHalfPrecision(dtype) ? half_tiles : float_tiles;
  }
};

constexpr Engine kWgmma{WeightLayout::kWgmma, kWgmmaHalfTiles, kWgmmaFloatTiles, LaunchFusedWgmma};
constexpr Engine kMma{WeightLayout::kMma, kMmaHalfTiles, kMmaFloatTiles, LaunchFusedMma};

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
    const double rounds = static_cast<double>(CeilDiv(jobs, processors)) / tile.resident;
    const double job =
        1.0 * blocking.split_steps.value() * tile.step_nanoseconds + tile.fixed_nanoseconds;
    best = std::min(best, {rounds * job, index});
  }
  return best;
}

// Splitting the sum fills the GPU from few pixels, at the price of finishing the partial sums.
// It changes the result's bits, so it follows from the request's own size; few counts are tried,
// so that requests of similar sizes share launches.
Blocking SplitToFill(const Engine& engine, const ConvShape& conv, int processors) {
  constexpr double kFinishNanoseconds = 3500;
  constexpr double kPartialsPerNanosecond = 1500;
  const int64_t positions = conv.extent.images * conv.extent.out_pixels();
  Blocking blocking = MakeBlocking(conv.layer, kFusedOutputTile);
  Blocking best = blocking;
  double best_nanoseconds = std::numeric_limits<double>::infinity();
  for (int32_t splits : {1, 2, 3, 4, 6, 8, 12, 18, 32}) {
    blocking.Split(splits);
    double nanoseconds = FastestTile(engine.TilesFor(conv.layer.dtype), blocking,
                                     CeilDiv(positions, kPatchPositions), processors)
                             .nanoseconds;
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
absl::StatusOr<std::unique_ptr<Kernel>> Make(const Problem& problem, const Target& target) {
  const ConvShape conv = ShapeOf(problem);
  const int processors = target.device.processors;
  const auto multiply = [processors](const SliceParams& params, cudaStream_t stream) {
    const Estimate fastest = FastestTile(kEngine.TilesFor(params.layer.dtype), params.blocking,
                                         params.pieces.units(), processors);
    return CudaStatus(kEngine.launch(params, fastest.tile, stream), "convolving");
  };
  return MakeKernel(
      {.layer = conv.layer,
       .blocking = SplitToFill(kEngine, conv, processors),
       .operand = IsHalfPrecision(conv.layer.dtype) ? Operand::kNative : Operand::kSplit,
       .layout = kEngine.layout,
       .variant = "",
       .make_multiply = [multiply] { return Multiply(multiply); }},
      target);
}

Fit WgmmaFit(const Problem& problem, const Target& target) {
  const bool able =
      target.device.compute_capability == 90 && ShapeOf(problem).layer.dtype != DType::kFloat64;
  return able ? Fit::kGood : Fit::kUnable;
}

Fit MmaFit(const Problem& problem, const Target& target) {
  const Layer layer = ShapeOf(problem).layer;
  if (layer.dtype == DType::kFloat64) return Fit::kUnable;
  if (layer.dtype != DType::kFloat16 && target.device.compute_capability < 80) return Fit::kUnable;
  // Each tile of outputs samples anew. For wide layers columns are cheaper, unless the sum is
  // so short that their partial sums dominate.
  constexpr int32_t kShortSteps = 4;
  const Blocking blocking = MakeBlocking(layer, kFusedOutputTile);
  const int widest = IsHalfPrecision(layer.dtype) ? kMmaHalfTiles.back().outputs
                                                  : 2 * kMmaFloatTiles.back().outputs;
  return blocking.padded_outputs <= widest || blocking.steps <= kShortSteps ? Fit::kGood
                                                                            : Fit::kAble;
}

}  // namespace

Path WgmmaPath() { return {"wgmma", DeviceKind::kCuda, Make<kWgmma>, WgmmaFit}; }
Path MmaPath() { return {"mma", DeviceKind::kCuda, Make<kMma>, MmaFit}; }

}  // namespace deformd::conv::gpu

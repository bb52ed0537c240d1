#include <algorithm>

#include "kernels/core/error.h"
#include "kernels/ops/deform_conv/cuda/recipe.h"
#include "kernels/runtime/cuda_handle.h"
#include "kernels/runtime/gemm.h"

namespace deformd::conv::gpu {
namespace {

constexpr int32_t kMaxSplitOperandSteps = kMaxSplitOperandTerms / (kStepBytes / sizeof(float));

// The GEMM's algorithm is pinned, so that results do not depend on the batch. It is chosen for
// one of a few sizes, so that requests of similar sizes still share launches.
int64_t TypicalRows(const Extent& extent) {
  const int64_t rows = extent.images * extent.out_pixels();
  if (rows <= 1024) return 512;
  return rows <= 6144 ? 2048 : 32768;
}

Blocking ColumnsBlocking(const Layer& layer, int64_t rows, int processors) {
  Blocking blocking = MakeBlocking(layer, kQuadOutputs);
  // A small product is split until it fills the GPU, and a long float32 one for accuracy.
  constexpr int64_t kTileSide = 128;
  constexpr int32_t kMinSplitSteps = 8;
  const int64_t tiles =
      blocking.blocks * CeilDiv(rows, kTileSide) * CeilDiv(blocking.padded_outputs, kTileSide);
  const auto to_fill = static_cast<int32_t>(processors / 2 / tiles);
  const int32_t for_accuracy =
      layer.dtype == DType::kFloat32 ? CeilDiv(blocking.steps, kMaxSplitOperandSteps) : 1;
  blocking.Split(std::max(std::min(to_fill, blocking.steps / kMinSplitSteps), for_accuracy));
  return blocking;
}

// Columns are [low | high] and weights [high | low], so one product gives both corrections. The
// main product is then added to them.
Multiply MultiplySplit(const Gemm& corrections, const Gemm& main, int64_t part_bytes) {
  return [=](const SliceParams& params, cudaStream_t stream) -> absl::Status {
    ABSL_RETURN_IF_ERROR(CudaStatus(LaunchColumns(params, stream), "sampling columns"));
    ABSL_RETURN_IF_ERROR(
        corrections.Run({params.columns, params.weights, params.partials, params.rows}, stream));
    return main.Run(
        {params.columns + part_bytes, params.weights, params.partials, params.rows, true}, stream);
  };
}

absl::StatusOr<Multiply> MakeMultiply(GemmShape shape, Operand operand) {
  ABSL_ASSIGN_OR_RETURN(const Gemm gemm, Gemm::Create(shape));
  if (operand == Operand::kSplit) {
    shape.width /= 2;
    ABSL_ASSIGN_OR_RETURN(const Gemm main, Gemm::Create(shape));
    return MultiplySplit(gemm, main, shape.width * SizeOf(shape.dtype));
  }
  return [gemm](const SliceParams& params, cudaStream_t stream) -> absl::Status {
    ABSL_RETURN_IF_ERROR(CudaStatus(LaunchColumns(params, stream), "sampling columns"));
    return gemm.Run({params.columns, params.weights, params.partials, params.rows}, stream);
  };
}

template <Operand (*kOperand)(const Layer&)>
Recipe ColumnsRecipe(const ConvShape& conv, Role role, const Target& target) {
  const Layer& layer = conv.layer;
  const int64_t rows = TypicalRows(conv.extent);
  const LayerParams params{layer, ColumnsBlocking(layer, rows, target.device.processors),
                           kOperand(layer)};
  const DType dtype = OperandType(params);
  const int64_t depth = DepthBytes(params) / SizeOf(dtype);
  const GemmShape shape{.ordinal = target.device.ordinal,
                        .form = GemmShape::Form::kRightTransposed,
                        .dtype = dtype,
                        .sum_dtype = SumType(dtype),
                        .tf32 = layer.allow_tf32,
                        .count = params.blocking.products(),
                        .typical_rows = rows,
                        .width = depth,
                        .columns = params.blocking.padded_outputs,
                        .left_stride = depth,
                        .right_stride = depth};
  return {params, role, WeightLayout::kColumns, absl::StrCat(rows),
          [shape, operand = params.operand] { return MakeMultiply(shape, operand); }};
}

bool NeedsBFloat16Cores(const Layer& layer) {
  return layer.dtype == DType::kBFloat16 || layer.dtype == DType::kFloat32;
}

Fit ColumnsFit(const Layer& layer, const Target& target) {
  const bool lacking = NeedsBFloat16Cores(layer) && target.device.compute_capability < 80;
  return lacking ? Fit::kUnable : Fit::kGood;
}

Fit PlainColumnsFit(const Layer& layer, const Target& /*target*/) {
  return NeedsBFloat16Cores(layer) ? Fit::kGood : Fit::kUnable;
}

}  // namespace

const Method kColumns{"columns", ColumnsFit, ColumnsRecipe<TensorCoreOperand>};
const Method kPlainColumns{"plain-columns", PlainColumnsFit, ColumnsRecipe<PlainOperand>};

}  // namespace deformd::conv::gpu

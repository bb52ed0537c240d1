#include <algorithm>

#include "kernels/core/error.h"
#include "kernels/ops/deform_conv/cuda/conv_kernel.h"
#include "kernels/ops/deform_conv/cuda/paths.h"
#include "kernels/ops/deform_conv/validate.h"
#include "kernels/runtime/cuda_handle.h"
#include "kernels/runtime/gemm.h"

namespace deformd::conv::gpu {
namespace {

// Tensor cores truncate as they add, which costs float32 its accuracy over more steps than this.
constexpr int32_t kMaxSplitOperandSteps = 72;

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
    return main.Run({params.columns + part_bytes, params.weights, params.partials, params.rows},
                    stream);
  };
}

absl::StatusOr<Multiply> MakeMultiply(GemmShape shape, Operand operand) {
  ABSL_ASSIGN_OR_RETURN(const Gemm gemm, Gemm::Create(shape));
  if (operand == Operand::kSplit) {
    shape.depth /= 2;
    shape.accumulate = true;
    ABSL_ASSIGN_OR_RETURN(const Gemm main, Gemm::Create(shape));
    return MultiplySplit(gemm, main, shape.depth * SizeOf(shape.dtype));
  }
  return [gemm](const SliceParams& params, cudaStream_t stream) -> absl::Status {
    ABSL_RETURN_IF_ERROR(CudaStatus(LaunchColumns(params, stream), "sampling columns"));
    return gemm.Run({params.columns, params.weights, params.partials, params.rows}, stream);
  };
}

std::unique_ptr<Kernel> Make(const ConvShape& conv, const Target& target, Operand operand) {
  const int64_t rows = TypicalRows(conv.extent);
  const Blocking blocking = ColumnsBlocking(conv.layer, rows, target.device.processors);
  DType dtype = conv.layer.dtype;
  if (operand != Operand::kNative) {
    dtype = operand == Operand::kSplit ? DType::kBFloat16 : DType::kFloat32;
  }
  const int64_t depth = DepthBytes(blocking, operand) / SizeOf(dtype);
  const GemmShape shape{.ordinal = target.device.ordinal,
                        .dtype = dtype,
                        .tf32 = conv.layer.allow_tf32,
                        .accumulate = false,
                        .count = blocking.products(),
                        .typical_rows = rows,
                        .columns = blocking.padded_outputs,
                        .depth = depth,
                        .stride = depth};
  return MakeKernel({conv.layer, blocking, operand, WeightLayout::kColumns, absl::StrCat(rows),
                     [=] { return MakeMultiply(shape, operand); }},
                    target);
}

bool NeedsBFloat16Cores(const Layer& layer) {
  return layer.dtype == DType::kBFloat16 || layer.dtype == DType::kFloat32;
}

}  // namespace

Path ColumnsPath() {
  return {
      .name = "columns",
      .device = DeviceKind::kCuda,
      .make = [](const Problem& problem,
                 const Target& target) -> absl::StatusOr<std::unique_ptr<Kernel>> {
        const ConvShape conv = ShapeOf(problem);
        const bool split = conv.layer.dtype == DType::kFloat32 && !conv.layer.allow_tf32;
        return Make(conv, target, split ? Operand::kSplit : Operand::kNative);
      },
      .fit =
          [](const Problem& problem, const Target& target) {
            const bool lacking =
                NeedsBFloat16Cores(ShapeOf(problem).layer) && target.device.compute_capability < 80;
            return lacking ? Fit::kUnable : Fit::kGood;
          },
  };
}

Path PlainColumnsPath() {
  return {
      .name = "plain-columns",
      .device = DeviceKind::kCuda,
      .make = [](const Problem& problem,
                 const Target& target) -> absl::StatusOr<std::unique_ptr<Kernel>> {
        const ConvShape conv = ShapeOf(problem);
        const bool widen = conv.layer.dtype == DType::kBFloat16;
        return Make(conv, target, widen ? Operand::kWidened : Operand::kNative);
      },
      .fit =
          [](const Problem& problem, const Target& /*target*/) {
            return NeedsBFloat16Cores(ShapeOf(problem).layer) ? Fit::kGood : Fit::kUnable;
          },
  };
}

}  // namespace deformd::conv::gpu

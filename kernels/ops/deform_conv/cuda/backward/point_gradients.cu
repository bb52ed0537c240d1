// The gradients of offsets and masks, and the columns for grad_weight, from one gather.

#include <algorithm>
#include <bit>

#include "kernels/ops/deform_conv/cuda/backward/line_run.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kWarps = 4;

template <typename T, typename Stored>
constexpr int kResident = kLean<T, Stored> ? 4 : 3;

template <typename T, typename Stored>
__global__ void __launch_bounds__(kWarps* kWarpLanes, kResident<T, Stored>)
    PointGradients(const __grid_constant__ PointParams plan) {
  extern __shared__ __align__(16) std::byte shared_bytes[];
  LineTable<T>& table = reinterpret_cast<LineTable<T>*>(shared_bytes)[WarpIndex()];
  const BackwardParams& params = plan.slice;
  const int32_t first_row =
      (ReverseBlockIndex() / plan.spans * kWarps + WarpIndex()) * kPatchPositions;
  const int32_t first_line = ReverseBlockIndex() % plan.spans * plan.span_lines;
  const int32_t end_line = min(first_line + plan.span_lines, params.mask_channels);
  TakeTurn();
  if (first_row >= params.rows) return;
  for (int32_t line = first_line; line < end_line; line += plan.run_lines) {
    const LineRun<T, Stored> run(plan, table, first_row, line,
                                 min(plan.run_lines, end_line - line));
    run.Resolve();
    __syncwarp();
    run.Multiply();
    __syncwarp();
    if (params.wants_slopes()) run.WriteGradients();
  }
}

}  // namespace

cudaError_t LaunchPointGradients(const BackwardParams& params, cudaStream_t stream) {
  if (params.columns == nullptr && !params.wants_slopes()) return cudaSuccess;
  const Layer& layer = params.layer;
  const auto group_vectors = static_cast<uint32_t>(params.blocking.offset_group_vectors.value());
  const int32_t lanes = std::min<int32_t>(kStepVectors, std::bit_ceil(group_vectors));
  const int32_t side_by_side = kStepVectors / lanes;

  const int64_t tiles = CeilDiv(params.rows, kWarps * kPatchPositions);

  // The lines are divided among thread blocks until the GPU has enough of them.
  constexpr int64_t kBlocksPerProcessor = 24;
  const int32_t turns = CeilDiv(params.mask_channels, side_by_side);
  const int64_t wanted_spans = CeilDiv(kBlocksPerProcessor * params.processors, tiles);
  const int32_t span_lines = CeilDiv(turns, wanted_spans) * side_by_side;
  const int32_t spans = CeilDiv(params.mask_channels, span_lines);
  const bool taps_inner = side_by_side == 1;
  const PointParams plan{.slice = params,
                         .lanes = Divisor32(lanes),
                         .inner_count = Divisor32(taps_inner ? layer.taps() : layer.offset_groups),
                         .taps_inner = taps_inner,
                         .run_lines = kMaxLines / side_by_side * side_by_side,
                         .span_lines = span_lines,
                         .spans = Divisor32(spans)};
  return VisitStoredTypes(params, [&]<typename T, typename Stored> {
    return LaunchKernel(PointGradients<T, Stored>,
                        {.blocks = tiles * spans,
                         .threads = kWarps * kWarpLanes,
                         .shared_bytes = kWarps * sizeof(LineTable<T>),
                         .resident = kResident<T, Stored>,
                         .overlap = true},
                        plan, stream);
  });
}

}  // namespace deformd::conv::gpu

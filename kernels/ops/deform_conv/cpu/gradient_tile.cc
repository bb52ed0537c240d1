#include "kernels/ops/deform_conv/cpu/gradient_tile.h"

#include <algorithm>
#include <array>
#include <functional>

#include <absl/status/status_macros.h>

#include "kernels/ops/deform_conv/validate.h"

namespace deformd::conv::cpu {

Wanted::Wanted(const Problem& problem)
    : input(problem.outputs[backward::kGradInput]),
      slopes(problem.outputs[backward::kGradOffset] || problem.outputs[backward::kGradMask]),
      weight(problem.outputs[backward::kGradWeight]),
      bias(problem.outputs[backward::kGradBias]) {}

template <typename Real>
GradientSteps<Real>::GradientSteps(const GradientBlocking& blocking, const Problem& problem)
    : blocking_(blocking),
      wanted_(problem),
      boundary_slope_(backward::BoundarySlope(problem)),
      pixels_(blocking.TilePixels(backward::ShapeOf(problem).extent)),
      pixel_stride_(PaddedStride(pixels_)),
      output_stride_(PaddedStride(blocking.layer.out_channels)) {}

template <typename Real>
absl::StatusOr<GradientSteps<Real>> GradientSteps<Real>::Create(const GradientBlocking& blocking,
                                                                const Problem& problem,
                                                                int threads) {
  GradientSteps steps(blocking, problem);
  ABSL_RETURN_IF_ERROR(steps.CreateProducts(threads));
  steps.LayOutSlot();
  steps.LayOutWorkspace();
  return steps;
}

template <typename Real>
absl::Status GradientSteps<Real>::CreateProducts(int threads) {
  ProductShape shape{.rows = pixels_,
                     .depth = blocking_.bundle_out_channels(),
                     .width = blocking_.depth_panels.size,
                     .left_stride = output_stride_,
                     .right_stride = blocking_.stride(),
                     .sum_stride = blocking_.stride(),
                     .accumulate = false};
  if (wanted_.column_gradients()) {
    ABSL_ASSIGN_OR_RETURN(column_product_, Product<Real>::Create(shape, threads));
  }
  shape.rows = blocking_.out_panels.size;
  shape.depth = pixels_;
  shape.left_stride = pixel_stride_;
  shape.accumulate = true;
  if (wanted_.weight) {
    ABSL_ASSIGN_OR_RETURN(filter_product_, Product<Real>::Create(shape, threads));
  }
  return absl::OkStatus();
}

template <typename Real>
void GradientSteps<Real>::LayOutSlot() {
  const Layer& layer = blocking_.layer;
  const int64_t padded_outputs =
      blocking_.FirstOutputOf(blocking_.all_passes() - 1) + blocking_.out_panels.padded();
  const int64_t columns = ColumnsAt(layer.channels);
  BufferLayout layout;
  by_pixel_ = layout.Add<Real>(pixels_ * output_stride_);
  by_output_ = layout.Add<Real>(wanted_.weight ? padded_outputs * pixel_stride_ : 0);
  columns_ = layout.Add<Real>(wanted_.weight ? columns : 0);
  gradients_ = layout.Add<Real>(wanted_.column_gradients() ? columns : 0);
  slopes_ =
      layout.Add<Real>(wanted_.slopes ? blocking_.runs() * 3 * layer.taps() * pixel_stride_ : 0);
  slot_bytes_ = RoundUp(layout.bytes(), kBufferAlignment);
}

template <typename Real>
void GradientSteps<Real>::LayOutWorkspace() {
  const int64_t points = blocking_.layer.taps() * pixel_stride_;
  BufferLayout layout;
  table_ = {blocking_.layer, pixels_, layout};
  slope_corners_ = layout.Add<LaneInt<Real>>(points);
  slope_weights_ = layout.Add<Real>(4 * points);
  product_scratch_ =
      layout.Add<std::byte>(std::max(column_product_ ? column_product_->scratch_bytes() : 0,
                                     filter_product_ ? filter_product_->scratch_bytes() : 0));
  workspace_bytes_ = RoundUp(layout.bytes(), kBufferAlignment);
}

template <typename Real>
int64_t GradientSteps<Real>::ColumnsAt(int64_t channel) const {
  const int64_t in_run = channel % blocking_.run_channels;
  return channel / blocking_.pass_channels * pixels_ * blocking_.stride() +
         (channel % blocking_.pass_channels - in_run) * blocking_.layer.taps() + in_run;
}

template <typename Real>
ColumnGradients<Real> GradientSteps<Real>::GradientsFrom(const GradientTile<Real>& tile,
                                                         int64_t channel) const {
  return {.plane = tile.points.plane(),
          .channels = blocking_.run_channels,
          .taps = blocking_.layer.taps(),
          .pixels = tile.points.size(),
          .values = gradients_.In(tile.slot) + ColumnsAt(channel),
          .stride = blocking_.stride()};
}

template <typename Real>
Real* GradientSteps<Real>::SlopesOf(const GradientTile<Real>& tile, int64_t run) const {
  return slopes_.In(tile.slot) + run * 3 * blocking_.layer.taps() * pixel_stride_;
}

template <typename Real>
void GradientSteps<Real>::Load(const GradientTile<Real>& tile, Interval outputs) const {
  const int pixels = tile.points.size();
  const SourceMatrix from =
      tile.image.Output(tile.item.inputs[backward::kGradOutput], tile.points.pixels.begin)
          .From(0, outputs.begin);
  if (wanted_.weight) {
    Real* rows = by_output_.In(tile.slot) + outputs.begin * pixel_stride_;
    // The product sums over the pixels that a short tile lacks.
    if (pixels < pixels_) std::fill_n(rows, outputs.size() * pixel_stride_, 0);
    CopyMatrix(from, TargetOf(rows, 1, pixel_stride_), pixels, outputs.size());
  }
  CopyMatrix(from, TargetOf(by_pixel_.In(tile.slot) + outputs.begin, output_stride_, 1), pixels,
             outputs.size());
}

template <typename Real>
absl::Status GradientSteps<Real>::Differentiate(const GradientTile<Real>& tile, int64_t pass,
                                                const Real* filters, Worker worker) const {
  const Interval channels = BlockOf(blocking_.layer.channels, blocking_.pass_channels, pass);
  const EvenPanels& panels = blocking_.depth_panels;
  for (int64_t at = 0; column_product_ && at < panels.padded(); at += panels.size) {
    ABSL_RETURN_IF_ERROR(
        column_product_->Multiply({by_pixel_.In(tile.slot) + blocking_.FirstOutputOf(pass),
                                   filters + blocking_.FiltersAt(pass) + at,
                                   gradients_.In(tile.slot) + ColumnsAt(channels.begin) + at,
                                   product_scratch_.In(worker.workspace)},
                                  worker.thread));
  }
  if (!wanted_.staged_input()) return absl::OkStatus();

  SamplingTable<Real> arrays = table_.In(worker.workspace);
  if (wanted_.slopes) {
    arrays.slopes = {slope_corners_.In(worker.workspace), slope_weights_.In(worker.workspace),
                     boundary_slope_, blocking_.layer.has_mask};
  }
  TileTable<Real> tables(blocking_.layer, tile.points, arrays);
  for (int64_t at = channels.begin; at < channels.end; at += blocking_.run_channels) {
    const SamplingTable<Real>& table = tables.ForChannel(at);
    const int64_t run = at / blocking_.run_channels;
    const Real* input = tile.staged + run * blocking_.PlaneStride(tile.points.extent);
    if (wanted_.weight) {
      SampleColumns(
          table, {tile.points.plane(), input, blocking_.run_channels, blocking_.layer.taps(),
                  tile.points.size(), columns_.In(tile.slot) + ColumnsAt(at), blocking_.stride()});
    }
    if (wanted_.slopes) SampleSlopes(table, GradientsFrom(tile, at), input, SlopesOf(tile, run));
  }
  if (wanted_.weight) {
    Real* columns = columns_.In(tile.slot) + ColumnsAt(channels.begin);
    std::fill(columns + tile.points.size() * blocking_.stride(),
              columns + pixels_ * blocking_.stride(), 0);
  }
  return absl::OkStatus();
}

template <typename Real>
void GradientSteps<Real>::AddToInput(const GradientTile<Real>& tile, Interval channels,
                                     Worker worker) const {
  TileTable<Real> tables(blocking_.layer, tile.points, table_.In(worker.workspace));
  const int64_t run = channels.begin / blocking_.run_channels;
  ScatterColumns(tables.ForChannel(channels.begin), GradientsFrom(tile, channels.begin),
                 channels.size(),
                 tile.input_sums + run * blocking_.PlaneStride(tile.points.extent) +
                     channels.begin % blocking_.run_channels);
}

template <typename Real>
void GradientSteps<Real>::AddToBias(const GradientTile<Real>& tile, Interval outputs,
                                    double* sums) const {
  for (int64_t first = outputs.begin; first < outputs.end; first += kMaxLanes) {
    std::array<Real, kMaxLanes> tile_sums{};
    for (int pixel = 0; pixel < tile.points.size(); ++pixel) {
      const Real* values = by_pixel_.In(tile.slot) + pixel * output_stride_ + first;
      for (int lane = 0; lane < kMaxLanes; ++lane) tile_sums[lane] += values[lane];
    }
    const int64_t count = std::min<int64_t>(kMaxLanes, outputs.end - first);
    std::transform(sums + first, sums + first + count, tile_sums.begin(), sums + first,
                   std::plus());
  }
}

template <typename Real>
void GradientSteps<Real>::WriteSlopes(const GradientTile<Real>& tile, int64_t offset_group) const {
  const int64_t runs = blocking_.runs() / blocking_.layer.offset_groups;
  const int64_t taps = blocking_.layer.taps();
  Real* sums = SlopesOf(tile, offset_group * runs);
  for (int64_t run = offset_group * runs + 1; run < (offset_group + 1) * runs; ++run) {
    std::transform(SlopesOf(tile, run), SlopesOf(tile, run + 1), sums, sums, std::plus());
  }
  const auto write = [&](const TargetMatrix& to, int64_t first_row, int64_t rows) {
    if (to.data == nullptr) return;
    CopyMatrix(SourceOf(sums + first_row * pixel_stride_, 1, pixel_stride_),
               to.From(0, offset_group * rows), tile.points.size(), rows);
  };
  const int64_t pixel = tile.points.pixels.begin;
  write(tile.image.Offset(tile.item.outputs[backward::kGradOffset], pixel), 0, 2 * taps);
  write(tile.image.Mask(tile.item.outputs[backward::kGradMask], pixel), 2 * taps, taps);
}

template <typename Real>
absl::Status GradientSteps<Real>::AddToFilters(const GradientTile<Real>& tile, Block block,
                                               Real* sums, Worker worker) const {
  const int64_t output = blocking_.FirstOutputOf(block.pass) + block.first_row;
  return filter_product_->Multiply(
      {by_output_.In(tile.slot) + output * pixel_stride_,
       columns_.In(tile.slot) + ColumnsAt(block.pass * blocking_.pass_channels) +
           block.first_column,
       sums, product_scratch_.In(worker.workspace)},
      worker.thread);
}

template class GradientSteps<float>;
template class GradientSteps<double>;

}  // namespace deformd::conv::cpu

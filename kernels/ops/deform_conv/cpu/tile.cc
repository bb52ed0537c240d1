#include "kernels/ops/deform_conv/cpu/tile.h"

#include <algorithm>

#include <absl/status/status_macros.h>

namespace deformd::conv::cpu {
namespace {

// The panels whose sums are kept at once, and so share one sampling of the columns.
constexpr int64_t kPanelsAtOnce = 8;

}  // namespace

// One tile's progress through a workspace.
template <typename Real>
class TileKernel<Real>::Worker {
 public:
  Worker(const TileKernel& kernel, const Tile<Real>& tile, const Real* packed, std::byte* workspace,
         int thread)
      : kernel_(kernel),
        blocking_(kernel.blocking_),
        tile_(tile),
        pixels_(static_cast<int>(tile.pixels.size())),
        packed_(packed),
        workspace_(workspace),
        thread_(thread),
        plane_{tile.image.extent.height, tile.image.extent.width},
        table_{kernel.table_stride_,          kernel.origins_.In(workspace),
               kernel.offsets_.In(workspace), kernel.masks_.In(workspace),
               kernel.corners_.In(workspace), kernel.weights_.In(workspace)} {
    FindOrigins();
  }

  // `panels` are counted within the bundle.
  absl::Status Compute(int64_t bundle, Interval panels) {
    for (int64_t pass = 0; pass < blocking_.passes(); ++pass) {
      SamplePass((bundle * blocking_.passes() + pass) * blocking_.pass_channels);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        // After a single pass a panel is finished, and the next can reuse its place in the cache.
        const int64_t place = blocking_.passes() > 1 ? panel - panels.begin : 0;
        Real* sums = kernel_.sums_.In(workspace_) + place * kernel_.pixels_ * kPanelWidth;
        if (pass == 0) StartFromBias(bundle, panel, sums);
        const auto& product =
            panel + 1 < blocking_.panels() ? kernel_.full_panel_ : kernel_.last_panel_;
        ABSL_RETURN_IF_ERROR(product->Accumulate(
            {kernel_.columns_.In(workspace_), packed_ + blocking_.WeightsAt(bundle, pass, panel),
             sums, kernel_.product_scratch_.In(workspace_)},
            thread_));
        if (pass + 1 == blocking_.passes()) WriteOutput(bundle, panel, sums);
      }
    }
    return absl::OkStatus();
  }

 private:
  void FindOrigins() {
    const int32_t out_width = tile_.image.extent.out_width;
    auto row = static_cast<int32_t>(tile_.pixels.begin / out_width);
    auto column = static_cast<int32_t>(tile_.pixels.begin % out_width);
    for (int pixel = 0; pixel < pixels_; ++pixel) {
      table_.origins[pixel] = blocking_.layer.rows.Base(row, 0);
      table_.origins[table_.stride + pixel] = blocking_.layer.columns.Base(column, 0);
      if (++column == out_width) {
        column = 0;
        ++row;
      }
    }
  }

  void UseOffsetGroup(int64_t group) {
    if (group == offset_group_) return;
    offset_group_ = group;
    const int64_t taps = blocking_.layer.taps();
    CopyMatrix(tile_.image.offset.From(tile_.pixels.begin, 2 * group * taps),
               TargetOf(table_.offsets, 1, table_.stride), pixels_, 2 * taps);
    if (blocking_.layer.has_mask) {
      CopyMatrix(tile_.image.mask.From(tile_.pixels.begin, group * taps),
                 TargetOf(table_.masks, 1, table_.stride), pixels_, taps);
    }
    FillTable(blocking_.layer, plane_, table_, pixels_);
  }

  void SamplePass(int64_t first_channel) {
    const Layer& layer = blocking_.layer;
    const int64_t run = blocking_.run_channels;
    for (int64_t in_pass = 0; in_pass < blocking_.pass_channels; in_pass += run) {
      const int64_t channel = first_channel + in_pass;
      UseOffsetGroup(channel / layer.offset_group_channels());
      SampleColumns(table_, {.plane = plane_,
                             .input = tile_.staged +
                                      channel / run * blocking_.PlaneStride(tile_.image.extent),
                             .channels = run,
                             .taps = layer.taps(),
                             .pixels = pixels_,
                             .columns = kernel_.columns_.In(workspace_) + in_pass * layer.taps(),
                             .column_stride = blocking_.column_stride()});
    }
  }

  void StartFromBias(int64_t bundle, int64_t panel, Real* sums) {
    const int64_t width = blocking_.PanelWidth(panel);
    CopyMatrix(SourceOf(packed_ + blocking_.BiasAt(bundle, panel), 0, 1), TargetOf(sums, width, 1),
               kernel_.pixels_, width);
  }

  void WriteOutput(int64_t bundle, int64_t panel, const Real* sums) {
    const int64_t first = panel * kPanelWidth;
    const int64_t bundle_width = blocking_.bundle_out_channels();
    CopyMatrix(SourceOf(sums, blocking_.PanelWidth(panel), 1),
               tile_.image.output.From(tile_.pixels.begin, bundle * bundle_width + first), pixels_,
               std::min(kPanelWidth, bundle_width - first));
  }

  const TileKernel& kernel_;
  const Blocking& blocking_;
  const Tile<Real>& tile_;
  const int pixels_;
  const Real* const packed_;
  std::byte* const workspace_;
  const int thread_;
  const BorderedPlane plane_;
  const SamplingTable<Real> table_;
  int64_t offset_group_ = -1;  // The one that the table holds.
};

template <typename Real>
absl::StatusOr<TileKernel<Real>> TileKernel<Real>::Create(const Blocking& blocking, int pixels,
                                                          int threads) {
  TileKernel kernel(blocking, pixels);
  const auto product_for = [&](int64_t panel) {
    return Product<Real>::Create(
        {pixels, blocking.depth(), blocking.PanelWidth(panel), blocking.column_stride()}, threads);
  };
  if (blocking.panels() > 1) {
    ABSL_ASSIGN_OR_RETURN(kernel.full_panel_, product_for(0));
  }
  ABSL_ASSIGN_OR_RETURN(kernel.last_panel_, product_for(blocking.panels() - 1));
  kernel.LayOutWorkspace();
  return kernel;
}

template <typename Real>
void TileKernel<Real>::LayOutWorkspace() {
  table_stride_ = RoundUp(pixels_, kMaxLanes);
  const int64_t points = blocking_.layer.taps() * table_stride_;
  BufferLayout layout;
  origins_ = layout.Add<LaneInt<Real>>(2 * table_stride_);
  offsets_ = layout.Add<Real>(2 * points);
  masks_ = layout.Add<Real>(points);
  corners_ = layout.Add<LaneInt<Real>>(points);
  weights_ = layout.Add<Real>(4 * points);
  columns_ = layout.Add<Real>(pixels_ * blocking_.column_stride());
  sums_ = layout.Add<Real>(pixels_ * kPanelWidth * std::min(kPanelsAtOnce, blocking_.panels()));
  product_scratch_ = layout.Add<std::byte>(
      std::max(full_panel_ ? full_panel_->scratch_bytes() : 0, last_panel_->scratch_bytes()));
  workspace_bytes_ = RoundUp(layout.bytes(), kBufferAlignment);
}

template <typename Real>
absl::Status TileKernel<Real>::Run(const Tile<Real>& tile, const Real* packed, std::byte* workspace,
                                   int thread) const {
  Worker worker(*this, tile, packed, workspace, thread);
  const int64_t panels = blocking_.panels();
  for (int64_t next = tile.panels.begin; next < tile.panels.end;) {
    const int64_t first = next % panels;
    const int64_t count = std::min({kPanelsAtOnce, panels - first, tile.panels.end - next});
    ABSL_RETURN_IF_ERROR(worker.Compute(next / panels, {first, first + count}));
    next += count;
  }
  return absl::OkStatus();
}

template class TileKernel<float>;
template class TileKernel<double>;

}  // namespace deformd::conv::cpu

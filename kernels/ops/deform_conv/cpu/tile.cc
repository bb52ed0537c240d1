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
class TileKernel<Real>::Progress {
 public:
  Progress(const TileKernel& kernel, const Tile<Real>& tile, const Real* packed, Worker worker)
      : kernel_(kernel),
        blocking_(kernel.blocking_),
        tile_(tile),
        packed_(packed),
        workspace_(worker.workspace),
        thread_(worker.thread),
        tables_(blocking_.layer, tile.points, kernel.table_.In(workspace_)) {}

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
        ABSL_RETURN_IF_ERROR(product->Multiply(
            {kernel_.columns_.In(workspace_), packed_ + blocking_.WeightsAt(bundle, pass, panel),
             sums, kernel_.product_scratch_.In(workspace_)},
            thread_));
        if (pass + 1 == blocking_.passes()) WriteOutput(bundle, panel, sums);
      }
    }
    return absl::OkStatus();
  }

 private:
  void SamplePass(int64_t first_channel) {
    const TilePoints& points = tile_.points;
    const int taps = blocking_.layer.taps();
    const int64_t run = blocking_.run_channels;
    const auto sample = points.offset.data == nullptr ? CopyColumns<Real> : SampleColumns<Real>;
    for (int64_t in_pass = 0; in_pass < blocking_.pass_channels; in_pass += run) {
      const int64_t channel = first_channel + in_pass;
      sample(tables_.ForChannel(channel),
             {.plane = points.plane(),
              .input = tile_.staged + channel / run * blocking_.PlaneStride(points.extent),
              .channels = run,
              .taps = taps,
              .pixels = points.size(),
              .columns = kernel_.columns_.In(workspace_) + in_pass * taps,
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
               tile_.output.From(0, bundle * bundle_width + first), tile_.points.size(),
               std::min(kPanelWidth, bundle_width - first));
  }

  const TileKernel& kernel_;
  const Blocking& blocking_;
  const Tile<Real>& tile_;
  const Real* const packed_;
  std::byte* const workspace_;
  const int thread_;
  TileTable<Real> tables_;
};

template <typename Real>
absl::StatusOr<TileKernel<Real>> TileKernel<Real>::Create(const Blocking& blocking, int pixels,
                                                          int threads) {
  TileKernel kernel(blocking, pixels);
  const auto product_for = [&](int64_t panel) {
    const int64_t width = blocking.PanelWidth(panel);
    return Product<Real>::Create(
        {pixels, blocking.depth(), width, blocking.column_stride(), width, width}, threads);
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
  BufferLayout layout;
  table_ = {blocking_.layer, pixels_, layout};
  columns_ = layout.Add<Real>(pixels_ * blocking_.column_stride());
  sums_ = layout.Add<Real>(pixels_ * kPanelWidth * std::min(kPanelsAtOnce, blocking_.panels()));
  product_scratch_ = layout.Add<std::byte>(
      std::max(full_panel_ ? full_panel_->scratch_bytes() : 0, last_panel_->scratch_bytes()));
  workspace_bytes_ = RoundUp(layout.bytes(), kBufferAlignment);
}

template <typename Real>
absl::Status TileKernel<Real>::Run(const Tile<Real>& tile, const Real* packed,
                                   Worker worker) const {
  Progress progress(*this, tile, packed, worker);
  const int64_t panels = blocking_.panels();
  for (int64_t next = tile.panels.begin; next < tile.panels.end;) {
    const int64_t first = next % panels;
    const int64_t count = std::min({kPanelsAtOnce, panels - first, tile.panels.end - next});
    ABSL_RETURN_IF_ERROR(progress.Compute(next / panels, {first, first + count}));
    next += count;
  }
  return absl::OkStatus();
}

template class TileKernel<float>;
template class TileKernel<double>;

}  // namespace deformd::conv::cpu

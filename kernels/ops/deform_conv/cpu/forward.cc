#include "kernels/ops/deform_conv/cpu/forward.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "kernels/core/error.h"
#include "kernels/ops/deform_conv/cpu/tile.h"
#include "kernels/ops/deform_conv/validate.h"
#include "kernels/runtime/parallel.h"

namespace deformd::conv::cpu {
namespace {

// Staged images should still be in the last-level cache when they are sampled.
constexpr int64_t kStagedBytesPerThread = int64_t{2} << 20;
constexpr int64_t kBandBytes = int64_t{128} << 10;

// Consecutive images of one request, within a slice.
template <typename Real>
struct Part {
  int item;
  Extent extent;
  Interval images;
  const TileKernel<Real>* kernel;
  int64_t image_values;  // When staged.
  int64_t bands;         // Of one image, as is the next.
  int64_t tiles;
  int64_t staged_at = 0;  // Counted through the slice, as are the next two.
  int64_t first_band = 0;
  int64_t first_tile = 0;
};

template <typename Real>
struct Slice {
  std::vector<Part<Real>> parts;
  int64_t staged_values = 0;
  int64_t bands = 0;
  int64_t tiles = 0;

  void Add(Part<Real> part) {
    part.staged_at = staged_values;
    part.first_band = bands;
    part.first_tile = tiles;
    staged_values += part.images.size() * part.image_values;
    bands += part.images.size() * part.bands;
    tiles += part.images.size() * part.tiles;
    parts.push_back(part);
  }

  const Part<Real>& PartWith(int64_t index, int64_t Part<Real>::* first) const {
    return std::ranges::upper_bound(parts, index, {}, first)[-1];
  }
};

// Into how many tasks to cut each tile's panels. More tasks even out the threads' shares, but
// each samples its own columns, which costs about a quarter of a panel's product.
int64_t PanelSplits(const Blocking& blocking, int64_t tiles, int threads) {
  const int64_t panels = blocking.bundles * blocking.panels();
  const auto time = [&](int64_t splits) {
    return CeilDiv(tiles * splits, threads) * (4 * CeilDiv(panels, splits) + 1);
  };
  int64_t best = 1;
  for (int64_t splits = 2; splits <= std::min<int64_t>(panels, threads); ++splits) {
    if (time(splits) < time(best)) best = splits;
  }
  return best;
}

template <typename Real>
class ForwardLaunch final : public Launch {
 public:
  ForwardLaunch(const Blocking& blocking, const Target& target)
      : blocking_(blocking),
        threads_(target.device.processors),
        slice_values_(std::min(target.slice_bytes, threads_ * kStagedBytesPerThread) /
                      kValueBytes) {}

  absl::Status Add(int item, const Extent& extent) {
    if (extent.images == 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const TileKernel<Real>* kernel,
                          KernelFor(blocking_.TilePixels(extent, threads_)));
    const int64_t image_values = blocking_.runs() * blocking_.PlaneStride(extent);
    const int64_t bands =
        std::clamp<int64_t>(image_values * kValueBytes / kBandBytes, 1, std::max(extent.height, 1));
    for (int64_t image = 0; image < extent.images;) {
      if (slices_.empty() || slices_.back().staged_values + image_values > slice_values_) {
        slices_.emplace_back();
      }
      Slice<Real>& slice = slices_.back();
      const int64_t room = (slice_values_ - slice.staged_values) / image_values;
      const int64_t count = std::clamp<int64_t>(room, 1, extent.images - image);
      slice.Add({.item = item,
                 .extent = extent,
                 .images = {image, image + count},
                 .kernel = kernel,
                 .image_values = image_values,
                 .bands = bands,
                 .tiles = CeilDiv(extent.out_pixels(), kernel->pixels())});
      staged_values_ = std::max(staged_values_, slice.staged_values);
      image += count;
    }
    return absl::OkStatus();
  }

  // Each thread's workspace, then the staged images.
  int64_t scratch_bytes() const override {
    return threads_ * workspace_bytes_ + staged_values_ * kValueBytes;
  }

  int64_t slice_count() const override { return std::ssize(slices_); }

  absl::Status RunSlice(int64_t slice, const LaunchMemory& memory,
                        Stream& /*stream*/) const override {
    Stage(slices_[slice], memory);
    return Multiply(slices_[slice], memory);
  }

 private:
  static constexpr int64_t kValueBytes = sizeof(Real);

  absl::StatusOr<const TileKernel<Real>*> KernelFor(int pixels) {
    if (!kernels_.contains(pixels)) {
      ABSL_ASSIGN_OR_RETURN(TileKernel<Real> kernel,
                            TileKernel<Real>::Create(blocking_, pixels, threads_));
      workspace_bytes_ = std::max(workspace_bytes_, kernel.workspace_bytes());
      kernels_.emplace(pixels, std::move(kernel));
    }
    return &kernels_.at(pixels);
  }

  // `image` is counted within the part.
  std::pair<Image, Real*> Locate(const Part<Real>& part, int64_t image,
                                 const LaunchMemory& memory) const {
    Real* staged = reinterpret_cast<Real*>(memory.scratch + threads_ * workspace_bytes_);
    return {Image(blocking_.layer, part.extent, memory.items[part.item], part.images.begin + image),
            staged + part.staged_at + image * part.image_values};
  }

  void Stage(const Slice<Real>& slice, const LaunchMemory& memory) const {
    ParallelFor(threads_, slice.bands, [&](int64_t task, int /*thread*/) {
      const Part<Real>& part = slice.PartWith(task, &Part<Real>::first_band);
      const int64_t band = task - part.first_band;
      const auto [image, staged] = Locate(part, band / part.bands, memory);
      StageBand(blocking_, image, band % part.bands, part.bands, staged);
    });
  }

  absl::Status Multiply(const Slice<Real>& slice, const LaunchMemory& memory) const {
    const int64_t splits = PanelSplits(blocking_, slice.tiles, threads_);
    std::mutex mutex;
    absl::Status first_error;
    ParallelFor(threads_, slice.tiles * splits, [&](int64_t task, int thread) {
      const Part<Real>& part = slice.PartWith(task % slice.tiles, &Part<Real>::first_tile);
      const int64_t tile = task % slice.tiles - part.first_tile;
      const auto [image, staged] = Locate(part, tile / part.tiles, memory);
      const int64_t first = tile % part.tiles * part.kernel->pixels();
      const int64_t end =
          std::min<int64_t>(first + part.kernel->pixels(), part.extent.out_pixels());
      const Interval panels =
          PieceOf(blocking_.bundles * blocking_.panels(), splits, task / slice.tiles);
      const absl::Status status = part.kernel->Run(
          {image, staged, {first, end}, panels}, reinterpret_cast<const Real*>(memory.packed),
          memory.scratch + thread * workspace_bytes_, thread);
      if (status.ok()) return;
      const std::scoped_lock lock(mutex);
      first_error.Update(status);
    });
    return first_error;
  }

  const Blocking& blocking_;
  const int threads_;
  const int64_t slice_values_;
  std::map<int, TileKernel<Real>> kernels_;  // By their pixels.
  std::vector<Slice<Real>> slices_;
  int64_t workspace_bytes_ = 0;
  int64_t staged_values_ = 0;
};

template <typename Real>
class ForwardKernel final : public Kernel {
 public:
  ForwardKernel(const Layer& layer, Target target) : blocking_(layer), target_(std::move(target)) {}

  std::string key() const override { return KeyOf(blocking_.layer); }

  int64_t packed_bytes() const override { return blocking_.packed_elements() * sizeof(Real); }

  absl::Status Pack(const Item& item, std::byte* packed, Stream& /*stream*/) const override {
    PackWeights(blocking_, item, reinterpret_cast<Real*>(packed), target_.device.processors);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Launch>> Prepare(
      std::span<const Problem* const> batch) const override {
    auto launch = std::make_unique<ForwardLaunch<Real>>(blocking_, target_);
    for (int item = 0; item < std::ssize(batch); ++item) {
      ABSL_RETURN_IF_ERROR(launch->Add(item, ShapeOf(*batch[item]).extent));
    }
    return launch;
  }

 private:
  const Blocking blocking_;
  const Target target_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Kernel>> MakeForwardKernel(const Problem& problem,
                                                          const Target& target) {
  const Layer layer = ShapeOf(problem).layer;
  if (layer.dtype == DType::kFloat64) return std::make_unique<ForwardKernel<double>>(layer, target);
  return std::make_unique<ForwardKernel<float>>(layer, target);
}

}  // namespace deformd::conv::cpu

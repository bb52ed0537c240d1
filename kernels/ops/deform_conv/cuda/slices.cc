#include "kernels/ops/deform_conv/cuda/slices.h"

#include <algorithm>
#include <utility>

#include "kernels/ops/cuda/item_list.h"
#include "kernels/runtime/buffer.h"

namespace deformd::conv::gpu {
namespace {

class Slicer {
 public:
  explicit Slicer(const SliceLimits& limits) : limits_(limits) {
    // Below 2^31 pixels, whatever the caller asked for.
    limits_.staged_bytes = std::min(limits.staged_bytes, int64_t{1} << 34);
  }

  void Add(int32_t item, const Extent& extent) {
    for (int64_t image = 0; image < extent.images;) {
      const int64_t count = std::min(extent.images - image, ImagesThatFit(extent));
      if (count > 0) {
        const auto images = static_cast<int32_t>(count);
        Append({item, extent, image, images, 0, images * extent.out_pixels(), 0, 0});
        image += count;
      } else if (!open_.pieces.empty()) {
        Close();
      } else {
        AddInParts(item, image++, extent);
      }
    }
  }

  std::vector<SlicePlan> Finish() && {
    if (!open_.pieces.empty()) Close();
    return std::move(slices_);
  }

 private:
  int64_t ImageBytes(const Extent& extent) const { return extent.pixels() * limits_.pixel_bytes; }

  int64_t ImagesThatFit(const Extent& extent) const {
    if (open_.pieces.size() == kMaxLaunchItems) return 0;
    return std::min<int64_t>(
        (limits_.rows - open_.rows) / extent.out_pixels(),
        (limits_.staged_bytes - open_.staged_bytes) / std::max<int64_t>(ImageBytes(extent), 1));
  }

  // Parts of equal size, since a small last one would leave the GPU idle.
  void AddInParts(int32_t item, int64_t image, const Extent& extent) {
    const int64_t total = extent.out_pixels();
    const int64_t part = RoundUp(CeilDiv(total, CeilDiv(total, limits_.rows)), 2);
    for (int64_t first = 0; first < total; first += part) {
      const auto positions = static_cast<int32_t>(std::min(part, total - first));
      Append({item, extent, image, 1, static_cast<int32_t>(first), positions, 0, 0});
      Close();
    }
  }

  void Append(PiecePlan piece) {
    piece.first_row = open_.rows;
    piece.staged_offset = open_.staged_bytes;
    open_.rows += piece.positions;
    open_.staged_bytes += RoundUp(piece.images * ImageBytes(piece.extent), kBufferAlignment);
    open_.pieces.push_back(piece);
  }

  void Close() { slices_.push_back(std::exchange(open_, {})); }

  SliceLimits limits_;
  SlicePlan open_;
  std::vector<SlicePlan> slices_;
};

}  // namespace

std::vector<SlicePlan> CutIntoSlices(std::span<const Extent> batch, const SliceLimits& limits) {
  Slicer slicer(limits);
  for (int32_t item = 0; item < std::ssize(batch); ++item) slicer.Add(item, batch[item]);
  return std::move(slicer).Finish();
}

}  // namespace deformd::conv::gpu

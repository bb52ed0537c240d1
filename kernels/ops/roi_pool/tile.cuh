#pragma once

// Finds the bins that touch a tile of pixels, for the gather of the input's gradient.

#include "kernels/ops/cuda/warp.cuh"
#include "kernels/ops/roi_pool/bin.h"
#include "kernels/ops/roi_pool/launch.h"

namespace deformd::pool {

inline constexpr int kTileThreads = 256;
inline constexpr int kTileWarps = kTileThreads / kWarpLanes;

// A thread block's pixels and channels. Its warps stand in rows, each of which has a lane for each
// channel and takes its share of the bins.
struct Tile {
  static constexpr int kHeight = 4;
  static constexpr int kWidth = 8;

  DEFORMD_PORTABLE static int64_t CountIn(const View& view, int channel_warps) {
    return int64_t{CeilDiv(view.x.size, kWidth)} * CeilDiv(view.y.size, kHeight) * view.groups *
           view.groups * CeilDiv(view.channels, channel_warps * kWarpLanes) * view.classes *
           view.images;
  }

  __device__ Tile(const Gather& gather, int32_t unit) {
    const View& view = gather.view;
    const auto take = [&](int32_t count) {
      const int32_t taken = unit % count;
      unit /= count;
      return taken;
    };
    const int channels = gather.channel_warps * kWarpLanes;
    left = take(CeilDiv(view.x.size, kWidth)) * kWidth;
    top = take(CeilDiv(view.y.size, kHeight)) * kHeight;
    group = take(view.groups * view.groups);
    first_channel = take(CeilDiv(view.channels, channels)) * channels;
    of_class = take(view.classes);
    image = unit;
  }

  __device__ bool Meets(PixelBox box) const {
    return box.top < top + kHeight && box.bottom >= top && box.left < left + kWidth &&
           box.right >= left;
  }

  int32_t left;
  int32_t top;
  int32_t group;
  int32_t first_channel;
  int32_t of_class;
  int32_t image;
};

struct SearchLists {
  int32_t warp_counts[kTileWarps];
  int32_t rois[2 * kTileThreads];
  int32_t bins[2 * kTileThreads];  // As RoI * bins + number.
};

// Goes through the RoIs in order, and the bins of those that meet the tile. The whole block calls
// it.
class BinSearch {
 public:
  // Lists about a bin for each thread in `lists.bins`, and gives how many: 0 at the end.
  __device__ __forceinline__ int Next(const Gather& gather, const Tile& tile, SearchLists& lists) {
    const View& view = gather.view;
    const int64_t first_region = tile.of_class * view.roi_count;
    const CellBins group(view, tile.group, view.groups, view.groups);
    int found = 0;
    while (found < kTileThreads * 3 / 4) {
      if (next_bin_ >= rois_ * group.count()) {
        if (next_roi_ >= view.roi_count) break;
        next_bin_ = 0;
        for (rois_ = 0; next_roi_ < view.roi_count && rois_ < kTileThreads;
             next_roi_ += kTileThreads) {
          const int32_t roi =
              min(next_roi_ + ThreadIndex(), static_cast<int32_t>(view.roi_count) - 1);
          const bool on_image = gather.images[first_region + roi] == tile.image;
          const bool meets = tile.Meets(gather.region_boxes[first_region + roi]);
          Append(on_image && meets && roi == next_roi_ + ThreadIndex(), roi, lists.rois, rois_,
                 lists);
        }
        continue;
      }
      const int32_t index = next_bin_ + ThreadIndex();
      int32_t bin = -1;
      if (index < rois_ * group.count()) {
        bin = lists.rois[index / group.count()] * view.bins() +
              group.Bin(view, index % group.count());
      }
      Append(bin >= 0 && tile.Meets(gather.bin_boxes[first_region * view.bins() + bin]), bin,
             lists.bins, found, lists);
      next_bin_ += kTileThreads;
    }
    return found;
  }

 private:
  // Appends the `value` of each thread that `keeps` it, in the order of the threads.
  __device__ __forceinline__ static void Append(bool keeps, int32_t value, int32_t* list,
                                                int& count, SearchLists& lists) {
    const unsigned keepers = __ballot_sync(kWholeWarp, keeps);
    const int lane = ThreadIndex() % kWarpLanes;
    if (lane == 0) lists.warp_counts[ThreadIndex() / kWarpLanes] = __popc(keepers);
    __syncthreads();
    int place = count + __popc(keepers & ((1U << lane) - 1));
#pragma unroll
    for (int warp = 0; warp < kTileWarps; ++warp) {
      if (warp < ThreadIndex() / kWarpLanes) place += lists.warp_counts[warp];
      count += lists.warp_counts[warp];
    }
    if (keeps) list[place] = value;
    __syncthreads();
  }

  int32_t next_roi_ = 0;
  int32_t rois_ = 0;  // In the list.
  int32_t next_bin_ = 0;
};

}  // namespace deformd::pool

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

// A step of the search waits for memory and for two barriers, so each thread tests several boxes.
inline constexpr int kTestsPerThread = 4;
inline constexpr int kTestsPerStep = kTestsPerThread * kTileThreads;

struct SearchLists {
  int32_t warp_counts[kTileWarps];
  int32_t rois[kTileThreads + kTestsPerStep];
  int32_t bins[kTileThreads + kTestsPerStep];  // As RoI * bins + number.
};

// Goes through the RoIs in order, and the bins of those that meet the tile. The whole block calls
// it.
class BinSearch {
 public:
  // Finds a bin for each thread, or as many as are left, and gives how many.
  __device__ __forceinline__ int Next(const Gather& gather, const Tile& tile, SearchLists& lists) {
    const View& view = gather.view;
    const auto roi_count = static_cast<int32_t>(view.roi_count);
    const int64_t first_region = tile.of_class * view.roi_count;
    const CellBins group(view, tile.group, view.groups, view.groups);
    const auto test_roi = [&](int32_t roi) {
      const bool on_image = gather.images[first_region + roi] == tile.image;
      const bool meets = tile.Meets(gather.region_boxes[first_region + roi]);
      return on_image && meets ? roi : -1;
    };
    const auto test_bin = [&](int32_t index) {
      const int32_t bin =
          lists.rois[index / group.count()] * view.bins() + group.Bin(view, index % group.count());
      return tile.Meets(gather.bin_boxes[first_region * view.bins() + bin]) ? bin : -1;
    };
    while (bins_ < kTileThreads) {
      if (next_bin_ < rois_ * group.count()) {
        Step(next_bin_, rois_ * group.count(), test_bin, lists.bins, bins_, lists);
        continue;
      }
      if (next_roi_ >= roi_count) break;
      for (next_bin_ = rois_ = 0; next_roi_ < roi_count && rois_ < kTileThreads;) {
        Step(next_roi_, roi_count, test_roi, lists.rois, rois_, lists);
      }
    }
    const int taken = min(bins_, kTileThreads);
    bins_ -= taken;
    return taken;
  }

  // One of the bins that Next found. They come off the end of the list, so the rest need not move.
  __device__ int32_t Found(int index, const SearchLists& lists) const {
    return lists.bins[bins_ + index];
  }

 private:
  // Tests the next indices below `end`, and appends the results that are not negative, in order.
  template <typename Test>
  __device__ __forceinline__ static void Step(int32_t& next, int32_t end, const Test& test,
                                              int32_t* list, int& count, SearchLists& lists) {
    const int lane = ThreadIndex() % kWarpLanes;
    const int32_t first = next + (ThreadIndex() - lane) * kTestsPerThread;
    next += kTestsPerStep;
    int32_t values[kTestsPerThread];
    unsigned keepers[kTestsPerThread] = {};
    int kept = 0;
    if (first < end) {
#pragma unroll
      for (int turn = 0; turn < kTestsPerThread; ++turn) {
        values[turn] = test(min(first + turn * kWarpLanes + lane, end - 1));
      }
#pragma unroll
      for (int turn = 0; turn < kTestsPerThread; ++turn) {
        keepers[turn] =
            __ballot_sync(kWholeWarp, values[turn] >= 0 && first + turn * kWarpLanes + lane < end);
        kept += __popc(keepers[turn]);
      }
    }
    if (lane == 0) lists.warp_counts[ThreadIndex() / kWarpLanes] = kept;
    __syncthreads();
    int place = count;
#pragma unroll
    for (int warp = 0; warp < kTileWarps; ++warp) {
      if (warp < ThreadIndex() / kWarpLanes) place += lists.warp_counts[warp];
      count += lists.warp_counts[warp];
    }
#pragma unroll
    for (int turn = 0; turn < kTestsPerThread; ++turn) {
      if (keepers[turn] >> lane & 1) {
        list[place + __popc(keepers[turn] & ((1U << lane) - 1))] = values[turn];
      }
      place += __popc(keepers[turn]);
    }
    __syncthreads();
  }

  int32_t next_roi_ = 0;
  int32_t next_bin_ = 0;
  int32_t rois_ = 0;  // In each list.
  int32_t bins_ = 0;
};

}  // namespace deformd::pool

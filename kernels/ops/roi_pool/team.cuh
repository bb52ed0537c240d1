#pragma once

// In the blocked kernels a team of lanes takes one bin, and each lane some of its channels.

#include "kernels/ops/roi_pool/footprint.h"
#include "kernels/ops/sampling/blocked.cuh"

namespace deformd::pool {

using sampling::Channels;
using sampling::kBlockChannels;
using sampling::kLaneChannels;
using sampling::kTeamLanes;

inline constexpr int kRunBlocks = 4;

// One lane's vector in each of a run of channel blocks of a map.
class LaneChannels {
 public:
  __device__ LaneChannels(const sampling::BlockedMaps& maps, int64_t image, int32_t of_class,
                          int32_t first_block, int32_t first_pixel)
      : first_channel_(first_block * kBlockChannels + ThreadIndex() % kTeamLanes * kLaneChannels),
        blocks_(maps.shape.blocks() - first_block),
        stride_(maps.shape.block_floats()),
        start_(maps.Block(image, of_class, first_block) + int64_t{first_pixel} * kBlockChannels +
               first_channel_ % kBlockChannels) {}

  __device__ int32_t ChannelOf(int block, int part) const {
    return first_channel_ + block * kBlockChannels + part;
  }

  __device__ bool Has(int block) const { return block == 0 || block < blocks_; }

  // Only for the blocks that the map has.
  __device__ __forceinline__ void Load(int32_t pixel, Channels (&values)[kRunBlocks]) const {
    const float* line = Opaque(start_) + uint64_t{static_cast<uint32_t>(pixel)} * kBlockChannels;
#pragma unroll
    for (int block = 0; block < kRunBlocks; ++block, line += stride_) {
      if (Has(block)) values[block] = LoadVector(line);
    }
  }

  template <typename Body>
  __device__ __forceinline__ static void ForEach(const Body& body) {
#pragma unroll
    for (int block = 0; block < kRunBlocks; ++block) {
#pragma unroll
      for (int part = 0; part < kLaneChannels; ++part) body(block, part);
    }
  }

 private:
  int32_t first_channel_;
  int32_t blocks_;
  int64_t stride_;
  const float* start_;
};

// A team's shared memory. Its first lane works out the rows of its bin and its second the columns.
template <bool kSlopes>
class TeamBin {
 public:
  // ForEachTouch for a team, all of whose lanes call it.
  template <typename T, typename Visit, typename EndPatch>
  __device__ __forceinline__ void ForEachTouch(const View& view, int64_t roi, int32_t of_class,
                                               BinPlace place, const Visit& visit,
                                               const EndPatch& end_patch) {
    const int lane = ThreadIndex() % kTeamLanes;
    const unsigned team = ((1U << kTeamLanes) - 1) << (ThreadIndex() % kWarpLanes - lane);
    int32_t down = 0;
    int32_t across = 0;
    do {
      __syncwarp(team);
      if (lane < 2) Fill<T>(view, roi, of_class, place, lane == 0, lane == 0 ? down : across);
      __syncwarp(team);
      VisitPatch(rows().taps, rows().run.count, columns().taps, columns().run.count, view.x.size,
                 visit);
      end_patch();
      across = columns().run.next_sample < columns().live ? columns().run.next_sample : 0;
      if (across == 0) down = rows().run.next_sample;
    } while (down < rows().live);
  }

  // These describe the bin last visited.
  __device__ bool live() const { return rows().live > 0 && columns().live > 0; }
  __device__ int32_t Count() const { return rows().live * columns().live; }
  __device__ float Share() const {
    return live() ? SampleShare<float>(rows().counted, columns().counted) : 0;
  }

 private:
  struct Side {
    Tap<float, kSlopes> taps[kMaxTaps];
    TapRun run;
    int32_t live;
    int32_t counted;
  };

  __device__ const Side& rows() const { return sides_[0]; }
  __device__ const Side& columns() const { return sides_[1]; }

  // Starts from the RoI for each patch, so that no geometry stays in registers while pixels are
  // read.
  template <typename T>
  __device__ __forceinline__ void Fill(const View& view, int64_t index, int32_t of_class,
                                       BinPlace place, bool vertical, int32_t sample) {
    const double shift = place.Shift<T>(view, index, of_class, vertical);
    const AxisShape& axis = vertical ? view.y : view.x;
    const int64_t from = index * 5 + (vertical ? 2 : 1);
    const RoiSide roi(view, axis, view.rois.Load<T>(from), view.rois.Load<T>(from + 2));
    const BinSide samples(view, axis, roi, vertical ? place.row : place.column, shift);
    Side& side = sides_[vertical ? 0 : 1];
    side.run = FillTaps(samples, sample, side.taps);
    side.live = samples.live();
    side.counted = samples.counted();
  }

  Side sides_[2];
};

}  // namespace deformd::pool

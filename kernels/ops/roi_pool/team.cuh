#pragma once

// In the blocked kernels a team of lanes takes one bin, and each lane some of its channels.

#include "kernels/ops/roi_pool/footprint.h"
#include "kernels/ops/sampling/blocked.cuh"

namespace deformd::pool {

using sampling::Channels;
using sampling::kBlockChannels;
using sampling::kLaneChannels;
using sampling::kTeamLanes;

// A lane reads this many vectors of each pixel.
inline constexpr int kLaneVectors = 4;

// A team of kTeamLanes reads a whole line of each of kLaneVectors channel blocks. Where there is
// only one block, such teams would spend most of their time waiting for the two lanes that work
// out the bin. So those two form a team by themselves.
inline constexpr int kPairLanes = 2;
static_assert(kPairLanes * kLaneVectors * kLaneChannels == kBlockChannels);

inline int TeamLanesFor(const sampling::MapShape& shape) {
  return shape.blocks() == 1 ? kPairLanes : kTeamLanes;
}

// One lane's vectors in a run of a map's channels.
template <int kLanes>
class LaneChannels {
 public:
  static constexpr int kSpacing = kLanes * kLaneChannels;  // From one vector to the next.
  static constexpr int kRunChannels = kLaneVectors * kSpacing;

  __device__ LaneChannels(const sampling::BlockedMaps& maps, int64_t image, int32_t of_class,
                          int32_t first_channel, int32_t first_pixel)
      : channels_(maps.shape.channels - first_channel),
        stride_(kLanes == kTeamLanes ? maps.shape.block_floats() : kSpacing),
        start_(maps.Block(image, of_class, first_channel / kBlockChannels) +
               int64_t{first_pixel} * kBlockChannels + PlaceOf(0, 0)) {}

  // A channel's place in the run.
  __device__ static int PlaceOf(int vector, int part) {
    return ThreadIndex() % kLanes * kLaneChannels + vector * kSpacing + part;
  }

  __device__ bool Has(int vector) const { return vector == 0 || vector * kSpacing < channels_; }

  // Only the vectors that the map has.
  __device__ __forceinline__ void Load(int32_t pixel, Channels (&values)[kLaneVectors]) const {
    const float* line = Opaque(start_) + uint64_t{static_cast<uint32_t>(pixel)} * kBlockChannels;
#pragma unroll
    for (int vector = 0; vector < kLaneVectors; ++vector, line += stride_) {
      if (Has(vector)) values[vector] = LoadVector(line);
    }
  }

  template <typename Body>
  __device__ __forceinline__ static void ForEach(const Body& body) {
#pragma unroll
    for (int vector = 0; vector < kLaneVectors; ++vector) {
#pragma unroll
      for (int part = 0; part < kLaneChannels; ++part) body(vector, part);
    }
  }

 private:
  int32_t channels_;  // From the start of the run.
  int64_t stride_;
  const float* start_;
};

// A team's shared memory. Its first lane works out the rows of its bin and its second the columns.
template <int kLanes, bool kSlopes>
class TeamBin {
 public:
  // ForEachTouch for a team, all of whose lanes call it.
  template <typename T, typename Visit, typename EndPatch>
  __device__ __forceinline__ void ForEachTouch(const View& view, int64_t roi, int32_t of_class,
                                               BinPlace place, const Visit& visit,
                                               const EndPatch& end_patch) {
    const int lane = ThreadIndex() % kLanes;
    const unsigned team = ((1U << kLanes) - 1) << (ThreadIndex() % kWarpLanes - lane);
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
    // Pairs are many, so they have less room, and an odd amount spreads them over the banks.
    Tap<float, kSlopes> taps[kLanes == kPairLanes ? 9 : kMaxTaps];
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

#include "kernels/ops/roi_pool/direct.h"
#include "kernels/ops/roi_pool/launch.h"
#include "kernels/ops/roi_pool/team.cuh"

namespace deformd::pool {
namespace {

// The teams in a thread block of each kernel.
constexpr int kBins = 32;
constexpr int kParts = 16;

DEFORMD_PORTABLE int64_t BlocksPerRun(const View& view) {
  return CeilDiv(view.regions() * view.bins(), kBins);
}

// A thread block's results. They leave bin beside bin, since the L2 cache is slow to merge the
// small pieces that teams would write.
struct Results {
  float means[kRunBlocks * kBlockChannels][kBins + 1];
  int64_t positions[kBins];  // In the output's first channel; negative for no bin.
  int32_t counts[kBins];
};

template <typename T>
__device__ __forceinline__ void PoolBin(const Blocked& piece, int64_t index, int32_t first_block,
                                        TeamBin<false>& bin, Results& results) {
  const auto& [view, maps] = piece;
  const int team = ThreadIndex() / kTeamLanes;
  const bool leads = ThreadIndex() % kTeamLanes == 0;
  const RegionTask task(view, index, view.bins());
  const int64_t image =
      index < view.regions() * view.bins() ? ReadRoi<T>(view, task.roi).image : -1;
  if (leads) {
    results.positions[team] =
        maps.Holds(image) ? view.OutputAt(task.roi, task.of_class, 0) + task.within : -1;
  }
  if (!maps.Holds(image)) return;

  const BinPlace place(view, static_cast<int32_t>(task.within));
  const LaneChannels lane(maps, image, task.of_class, first_block, place.GroupStart(view));
  Channels sums[kRunBlocks] = {};
  bool first_patch = true;
  bin.ForEachTouch<T>(
      view, task.roi, task.of_class, place,
      [&](const Touch<float>& touch) {
        Channels values[kRunBlocks];
        lane.Load(touch.pixel, values);
        LaneChannels::ForEach([&](int block, int part) {
          if (lane.Has(block)) sums[block][part] += touch.weight * values[block][part];
        });
      },
      [&] {
        const float share = bin.Share();
        LaneChannels::ForEach([&](int block, int part) {
          float& mean = results.means[block * kBlockChannels +
                                      ThreadIndex() % kTeamLanes * kLaneChannels + part][team];
          mean = fmaf(sums[block][part], share, first_patch ? 0 : mean);
          sums[block][part] = 0;
        });
        first_patch = false;
      });
  if (leads && view.count != nullptr) results.counts[team] = bin.Count();
}

// A team takes one bin in a run of channel blocks. Runs vary slowest, so that what the GPU reads at
// one time fits in its L2 cache, and go backwards, to start with what was copied last.
template <typename T>
__global__ void __launch_bounds__(kBins* kTeamLanes, 4)
    Pool(const __grid_constant__ FullList<Blocked> pieces) {
  __shared__ TeamBin<false> bins[kBins];
  __shared__ Results results;
  const auto [piece, unit] = pieces.Find(BlockIndex());
  const View& view = piece.view;
  const auto per_run = static_cast<int32_t>(BlocksPerRun(view));
  const int32_t first_block =
      (CeilDiv(piece.maps.shape.blocks(), kRunBlocks) - 1 - unit / per_run) * kRunBlocks;
  const int team = ThreadIndex() / kTeamLanes;
  PoolBin<T>(piece, int64_t{unit % per_run} * kBins + team, first_block, bins[team], results);
  __syncthreads();

  const int bin = ThreadIndex() % kBins;
  if (results.positions[bin] < 0) return;
  const int32_t first_channel = first_block * kBlockChannels;
  const int channels = min(kRunBlocks * kBlockChannels, view.channels - first_channel);
  const int64_t first = results.positions[bin] + int64_t{first_channel} * view.bins();
  const int32_t count = view.count != nullptr ? results.counts[bin] : 0;
#pragma unroll 4
  for (int channel = ThreadIndex() / kBins; channel < channels; channel += kTeamLanes) {
    StoreBin<T>(view, first + int64_t{channel} * view.bins(),
                Narrow<T>(results.means[channel][bin]), count);
  }
}

// Adds a bin's slopes in a run of channel blocks, to be scaled by the RoI's sides.
template <typename T>
__device__ __forceinline__ void AddSlopes(const Blocked& piece, const RegionTask& task,
                                          int64_t image, int32_t number, int32_t first_block,
                                          TeamBin<true>& bin, ShiftGradient& total) {
  const auto& [view, maps] = piece;
  const BinPlace place(view, number);
  const LaneChannels lane(maps, image, task.of_class, first_block, place.GroupStart(view));
  const T* from = static_cast<const T*>(view.grad_output) + number +
                  view.OutputAt(task.roi, task.of_class, lane.ChannelOf(0, 0));
  Channels gradients[kRunBlocks];
  LaneChannels::ForEach([&](int block, int part) {
    gradients[block][part] =
        lane.ChannelOf(block, part) < view.channels
            ? Widen(__ldg(from + (block * kBlockChannels + part) * view.bins()))
            : 0;
  });
  float y = 0;
  float x = 0;
  bin.ForEachTouch<T>(
      view, task.roi, task.of_class, place,
      [&](const Touch<float>& touch) {
        Channels values[kRunBlocks];
        lane.Load(touch.pixel, values);
        Channels dots = {};
        LaneChannels::ForEach([&](int block, int part) {
          if (lane.Has(block)) dots[part] += gradients[block][part] * values[block][part];
        });
        const float dot = (dots[0] + dots[1]) + (dots[2] + dots[3]);
        y += touch.slope_y * dot;
        x += touch.slope_x * dot;
      },
      [&] {
        total.y += y * bin.Share();
        total.x += x * bin.Share();
        y = x = 0;
      });
}

// A team takes one part.
template <typename T>
__global__ void __launch_bounds__(kParts* kTeamLanes, 5)
    FindShiftGradients(const __grid_constant__ FullList<Blocked> pieces) {
  __shared__ TeamBin<true> team_bins[kParts];
  const auto [piece, unit] = pieces.Find(BlockIndex());
  const auto& [view, maps] = piece;
  const int64_t index = int64_t{unit} * kParts + ThreadIndex() / kTeamLanes;
  const RegionTask task(view, index, view.parts());
  const int64_t image =
      index < view.regions() * view.parts() ? ReadRoi<T>(view, task.roi).image : -1;
  const auto part = static_cast<int32_t>(task.within);
  const CellBins bins(view, part, view.y.parts, view.x.parts);
  ShiftGradient slopes;
#pragma unroll 1
  for (int32_t bin = 0; maps.Holds(image) && bin < bins.count(); ++bin) {
#pragma unroll 1
    for (int32_t block = 0; block < maps.shape.blocks(); block += kRunBlocks) {
      AddSlopes<T>(piece, task, image, bins.Bin(view, bin), block,
                   team_bins[ThreadIndex() / kTeamLanes], slopes);
    }
  }
  slopes = {SumLanes(slopes.y, kTeamLanes), SumLanes(slopes.x, kTeamLanes)};
  if (maps.Holds(image) && ThreadIndex() % kTeamLanes == 0) {
    StoreShiftGradient<T>(view, ReadRoi<T>(view, task.roi), task.of_class, part, slopes);
  }
}

}  // namespace

cudaError_t LaunchBlocked(std::span<const Blocked> pieces, DType dtype, cudaStream_t stream) {
  const auto list = ListOf(pieces, [](const Blocked& piece) {
    return CeilDiv(piece.maps.shape.blocks(), kRunBlocks) * BlocksPerRun(piece.view);
  });
  return sampling::VisitDeviceNarrow(dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(Pool<T>, {list.units(), kBins * kTeamLanes}, list, stream);
  });
}

cudaError_t LaunchBlockedShifts(std::span<const Blocked> pieces, DType dtype, cudaStream_t stream) {
  const auto list = ListOf(pieces, [](const Blocked& piece) {
    return CeilDiv(piece.view.regions() * piece.view.parts(), kParts);
  });
  return sampling::VisitDeviceNarrow(dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(FindShiftGradients<T>, {list.units(), kParts * kTeamLanes}, list, stream);
  });
}

}  // namespace deformd::pool

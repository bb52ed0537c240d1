#pragma once

#include <cstdint>

#include "kernels/ops/deform_conv/cuda/point.cuh"

namespace deformd::conv::gpu {

// A warp's sampling table, in shared memory: its patch's points for a window of a chunk's steps.
// Every channel of an offset group reads the same entries. Each line of the table is one tap and
// offset group, and lines go through the groups first.
template <typename T, bool kOnePoint>
class SamplingTable {
 public:
  // Ten lines hold a whole 3x3 kernel, which then serves all chunks of the offset group.
  static constexpr int kLines = kOnePoint ? 10 : kStepVectors;
  static constexpr int kRowStride = kPatchPositions / Patch::kRows;
  using Storage = Point<T>[kLines][kPatchPositions];

  __device__ __forceinline__ SamplingTable(const SliceParams& params, const Patch& patch,
                                           Storage& storage)
      : params_(params),
        storage_(storage),
        reader_(params, patch.piece(), patch.pixel_at(LaneIndex() % kPatchPositions)) {}

  __device__ __forceinline__ int32_t window_steps() const {
    return kOnePoint ? kLines : kLines / params_.blocking.step_points;
  }

  // The half warps take turns at the lines. Taps and groups past the end repeat the last.
  __device__ __forceinline__ void Fill(int32_t first_group, int32_t first_step,
                                       int32_t steps) const {
    constexpr int kTurns = kLines / 2;
    const Blocking& blocking = params_.blocking;
    const int32_t lines = steps * step_lines();
    const int32_t taps = params_.layer.taps();
    const auto line_of = [](int turn) { return 2 * turn + LaneIndex() / kPatchPositions; };
    const auto tap_of = [&](int32_t line) {
      return min(kOnePoint ? first_step + line
                           : first_step * blocking.step_taps + line / blocking.chunk_groups,
                 taps - 1);
    };

    uint32_t points[kTurns];
    typename PointReader<T>::Raw raw[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int32_t group = kOnePoint ? first_group
                                      : min(first_group + line_of(turn) % blocking.chunk_groups,
                                            params_.layer.offset_groups - 1);
      points[turn] = group * taps + tap_of(line_of(turn));
    }
    reader_.Load(points, raw);
    __syncwarp();
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      // One test only, so that the other turns can overlap.
      if (turn == 1 && lines <= 2) break;
      const int32_t line = line_of(turn);
      storage_[line]
              [Column(LaneIndex() % kPatchPositions, kOnePoint ? 0 : line % blocking.step_points)] =
                  reader_.Resolve(raw[turn], tap_of(line));
    }
    __syncwarp();
  }

  // The entry of the window's first step for this lane's first row. `group` counts from the
  // chunk's first. The second row is kRowStride further on, and the next step step_stride().
  __device__ __forceinline__ const Point<T>* FirstEntry(int32_t slot, int32_t group) const {
    const Blocking& blocking = params_.blocking;
    const int32_t line =
        kOnePoint ? 0 : blocking.TapAt(0, slot) * blocking.chunk_groups.value() + group;
    return &storage_[line][Column(Patch::quad() * Patch::kRows, line)];
  }

  __device__ __forceinline__ int32_t step_stride() const { return step_lines() * kPatchPositions; }

 private:
  __device__ __forceinline__ int32_t step_lines() const {
    return kOnePoint ? 1 : params_.blocking.step_points.value();
  }

  // Shuffled so that lanes which read different lines of a step use different banks.
  static __device__ __forceinline__ int Column(uint32_t position, uint32_t line) {
    return position % Patch::kRows * kRowStride + ((position / Patch::kRows) ^ (line % 4 * 2));
  }

  const SliceParams& params_;
  Storage& storage_;
  PointReader<T> reader_;
};

}  // namespace deformd::conv::gpu

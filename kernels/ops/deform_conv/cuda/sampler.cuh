#pragma once

#include <cstdint>

#include "kernels/ops/deform_conv/cuda/corners.cuh"
#include "kernels/ops/deform_conv/cuda/samples.cuh"
#include "kernels/ops/deform_conv/cuda/sampling_table.cuh"

namespace deformd::conv::gpu {

// Samples a patch step by step, with the loads for `kRowsAhead` rows in flight between steps.
// `kOnePoint` is the blocking's one_point().
template <typename T, bool kOnePoint, int kRowsAhead>
class Sampler {
 public:
  static constexpr Role kRole = Role::kDeformable;
  using Table = SamplingTable<T, kOnePoint>;
  using Storage = Table::Storage;

  __device__ __forceinline__ Sampler(const SliceParams& params, const Patch& patch,
                                     Storage& storage, int32_t block, int32_t first_step)
      : blocking_(params.blocking),
        piece_(patch.piece()),
        table_(params, patch, storage),
        block_(block),
        chunk_(first_step / blocking_.chunk_steps) {
    // A table that holds all of a chunk's steps is filled whole, since the next chunk may reuse it.
    const int32_t step = first_step % blocking_.chunk_steps;
    window_ = TableHoldsAChunk() ? 0 : step;
    EnterWindow();
    Skip(step - window_);
    AwaitPreviousKernel();
#pragma unroll
    for (int row = 0; row < kRowsAhead; ++row) Fetch(row);
  }

  // Gives each step's samples in turn, and starts on the next step's unless this is the last.
  __device__ __forceinline__ Samples<T> Next(bool last) {
    Samples<T> samples;
    Blend(0, samples);
    if (kRowsAhead == 1) Fetch(1);
    Blend(1, samples);
    if (last) return samples;
    Skip(1);
    if (steps_left_ == 0) [[unlikely]] {
      window_ += table_.window_steps();
      if (window_ >= blocking_.chunk_steps.value()) {
        window_ = 0;
        ++chunk_;
      }
      EnterWindow();
    }
#pragma unroll
    for (int row = 0; row < kRowsAhead; ++row) Fetch(row);
    return samples;
  }

 private:
  __device__ __forceinline__ bool TableHoldsAChunk() const {
    return blocking_.chunk_steps.value() <= table_.window_steps();
  }

  // Past the end of a block this repeats the last vector, whose copies meet weights of zero.
  __device__ __forceinline__ int32_t StagedVector(int32_t slot) const {
    return block_ * blocking_.block_vectors +
           min(blocking_.VectorAt(chunk_, slot), blocking_.block_vectors - 1);
  }

  __device__ __forceinline__ void EnterWindow() {
    const int32_t group = StagedVector(0) / blocking_.offset_group_vectors;
    steps_left_ = min(table_.window_steps(), blocking_.chunk_steps.value() - window_);
    if (group != table_group_ || !TableHoldsAChunk()) table_.Fill(group, window_, steps_left_);
    table_group_ = group;
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const int slot = SlotOf(turn);
      const int32_t vector = StagedVector(slot);
      vectors_[turn] = Opaque(piece_.source + static_cast<uint32_t>(vector * kVectorBytes));
      entries_[turn] = table_.FirstEntry(slot, vector / blocking_.offset_group_vectors - group);
    }
  }

  __device__ __forceinline__ void Skip(int32_t steps) {
    steps_left_ -= steps;
    entries_[0] += steps * table_.step_stride();
    entries_[1] += steps * table_.step_stride();
  }

  __device__ __forceinline__ void Fetch(int row) {
    Point<T> point;
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      if (turn == 0 || !kOnePoint) point = entries_[turn][row * Table::kRowStride];
      in_flight_[row % kRowsAhead][turn].Fetch(point, vectors_[turn],
                                               blocking_.pixel_vectors * kVectorBytes);
    }
  }

  __device__ __forceinline__ void Blend(int row, Samples<T>& samples) const {
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      samples.turns[row][turn] = BitCast<uint4>(in_flight_[row % kRowsAhead][turn].Blend());
    }
  }

  const Blocking& blocking_;
  const Piece& piece_;
  Table table_;
  int32_t block_;
  int32_t chunk_;
  int32_t window_;            // Its first step, within the chunk.
  int32_t steps_left_ = 0;    // In the window, counting the one being fetched.
  int32_t table_group_ = -1;  // The first that the table holds.
  // For each of the lane's two slots: its vector in the first pixel, and its table entry.
  const std::byte* vectors_[2] = {};
  const Point<T>* entries_[2] = {};
  Corners<T> in_flight_[kRowsAhead][2];
};

}  // namespace deformd::conv::gpu

#pragma once

#include "kernels/ops/cuda/numeric.cuh"
#include "kernels/ops/deform_conv/cuda/patch.cuh"

namespace deformd::conv::gpu {

// L1 serves two quads at once. Odd quads take a step's halves in reverse order, so that the two
// never want the same banks.
__device__ __forceinline__ bool Reversed() { return Patch::quad() % 2 == 1; }

__device__ __forceinline__ int SlotOf(int turn) {
  return Patch::quad_lane() + ((turn == 1) != Reversed() ? Patch::kQuadLanes : 0);
}

// A lane's share of a step: for each of its two rows, slot quad_lane of each half of the slots.
// That is the shape of a tensor core's A operand, given permuted weights.
template <typename T>
struct Samples {
  __device__ __forceinline__ Vector<T> At(int row, int half) const {
    const uint4 same = turns[row][half];
    const uint4 other = turns[row][1 - half];
    const bool swap = Reversed();
    return BitCast<Vector<T>>(uint4{swap ? other.x : same.x, swap ? other.y : same.y,
                                    swap ? other.z : same.z, swap ? other.w : same.w});
  }

  uint4 turns[Patch::kRows][2];
};

}  // namespace deformd::conv::gpu

#pragma once

// Padding on a GPU is bound by index arithmetic unless that is shared. Away from the ends of the
// first axis, the map between the tensors repeats. So a thread works out the map for one word of
// the written tensor, and then moves that word in many periods.

#include <algorithm>
#include <cstdint>

#include <cuda_runtime_api.h>

#include "kernels/core/dtype.h"
#include "kernels/ops/cuda/item_list.h"
#include "kernels/ops/pad/index_map.h"

namespace deformd::pad {

inline constexpr int kBlockThreads = 256;
inline constexpr int kMaxUnitBytes = 16;

// A word has four bytes, or one larger element.
constexpr int WordElements(int unit_bytes) { return std::max(1, 4 / unit_bytes); }

// A run of words of the written tensor, over which the map repeats.
template <typename Index>
struct Segment {
  Index begin = 0;        // In elements; negative where the tensor starts inside a word.
  Divisor<Index> period;  // In words.
  Index laps = 0;         // Whole periods.
  Index rest = 0;         // Words after them.
  Index read_step = 0;    // How far the other tensor's position moves in a period.
  int32_t laps_per_thread = 1;
  int32_t first_block = 0;
};

template <typename Index>
struct Job {
  const void* from = nullptr;
  void* to = nullptr;
  uint64_t fill = 0;
  Index elements = 0;  // Written.
  IndexMap<Index> map;
  Segment<Index> segments[3];  // The one that repeats, and those on either side of it.
  // The first segment's thread blocks, if they start from both ends of its period and in all groups
  // of laps at once. The slow elements, which have many readers, then come first.
  int32_t inward_blocks = 0;
  Divisor<int32_t> groups;
};

template <typename Index>
using Jobs = FullList<Job<Index>>;

// `unit_bytes` is the size of an element, a power of two up to kMaxUnitBytes.
template <typename Index>
cudaError_t LaunchPad(const Jobs<Index>& jobs, int unit_bytes, cudaStream_t stream);

template <typename Index>
cudaError_t LaunchFold(const Jobs<Index>& jobs, DType dtype, cudaStream_t stream);

}  // namespace deformd::pad

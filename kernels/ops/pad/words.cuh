#pragma once

#include <utility>

#include "kernels/ops/cuda/launch.cuh"
#include "kernels/ops/cuda/numeric.cuh"
#include "kernels/ops/cuda/warp.cuh"
#include "kernels/ops/cuda/word.cuh"
#include "kernels/ops/pad/launch.h"

namespace deformd::pad {

// One thread's work: the same word in several periods.
template <typename Index>
struct Share {
  Index position;  // Of the first word's first element.
  Index write_step;
  Index read_step;
  int laps;
};

template <typename Index>
struct Place {
  Index group;  // Of laps.
  Index word;   // In the period.
};

template <Direction kDirection, typename Index>
__device__ __forceinline__ Place<Index> PlaceOf(const Job<Index>& job,
                                                const Segment<Index>& segment, int32_t block) {
  if (kDirection == Direction::kForward || block >= job.inward_blocks) {
    const Index thread = Index{block - segment.first_block} * kBlockThreads + ThreadIndex();
    return {thread / segment.period, thread % segment.period};
  }
  const int32_t turn = block / job.groups;
  const Index in_period = turn % 2 == 0 ? turn / 2 : job.inward_blocks / job.groups - 1 - turn / 2;
  return {block % job.groups, in_period * kBlockThreads + ThreadIndex()};
}

template <Direction kDirection, int kSize, typename Index>
__device__ __forceinline__ Share<Index> ShareOf(const Job<Index>& job, int32_t block) {
  const Segment<Index>& segment = job.segments[(block >= job.segments[1].first_block ? 1 : 0) +
                                               (block >= job.segments[2].first_block ? 1 : 0)];
  const auto [group, word] = PlaceOf<kDirection>(job, segment, block);
  const Index period = segment.period.value();
  const Index first_lap = group * segment.laps_per_thread;
  const Index laps = segment.laps + (word < segment.rest ? 1 : 0) - first_lap;
  if (laps <= 0 || (kDirection == Direction::kBackward && word >= period)) return {};
  return {segment.begin + (first_lap * period + word) * kSize, period * kSize, segment.read_step,
          static_cast<int>(std::min<Index>(laps, segment.laps_per_thread))};
}

// Whether a word lies wholly inside the tensor. Only the first and the last may not.
template <int kSize, typename Index>
__device__ __forceinline__ bool IsWhole(const Job<Index>& job, Index position) {
  return kSize == 1 || (position >= 0 && position + kSize <= job.elements);
}

// Calls move(lap, std::integral_constant count) for runs of laps that cover a share: kInFlight at
// a time, so that their loads overlap, then 8 if that is fewer, and the rest one by one.
template <int kInFlight, typename Move>
__device__ __forceinline__ void ForEachRun(int laps, const Move& move) {
  int lap = 0;
#pragma unroll 1
  for (; lap + kInFlight <= laps; lap += kInFlight) {
    move(lap, std::integral_constant<int, kInFlight>());
  }
  if constexpr (kInFlight > 8) {
    if (lap + 8 <= laps) move(std::exchange(lap, lap + 8), std::integral_constant<int, 8>());
  }
#pragma unroll 1
  for (; lap < laps; ++lap) move(lap, std::integral_constant<int, 1>());
}

// Writes a word, or the part of it that lies in the tensor.
template <typename T, int kSize, typename Index>
__device__ __forceinline__ void StorePart(const Job<Index>& job, Index position,
                                          const Vector<T, kSize>& word) {
#pragma unroll
  for (int element = 0; element < kSize; ++element) {
    const Index at = position + element;
    if (at >= 0 && at < job.elements) static_cast<T*>(job.to)[at] = word.elements[element];
  }
}

// `pointer` moved on by `laps` steps.
template <typename T, typename Index>
__device__ __forceinline__ T* Ahead(T* pointer, int laps, Index step) {
  return pointer + static_cast<uint64_t>(laps) * static_cast<std::make_unsigned_t<Index>>(step);
}

}  // namespace deformd::pad

#pragma once

#include <cstdint>

#include "kernels/ops/cuda/word.cuh"
#include "kernels/ops/deform_conv/cuda/backward/rows.cuh"
#include "kernels/ops/deform_conv/cuda/backward/share.cuh"

namespace deformd::conv::gpu {

// Two cells, one above the other, share an edge with a pixel at each end. These are the sums that
// the cells' points give to those two pixels, for one vector's channels.
template <typename T, typename Stored>
class EdgeSums {
 public:
  static constexpr int kChannels = Vector<T>::kSize;

  __device__ __forceinline__ EdgeSums(const BackwardParams& params, int32_t vector)
      : params_(params),
        group_vector_(vector % params.blocking.offset_group_vectors),
        first_line_(vector / params.blocking.offset_group_vectors * params.layer.taps()),
        gradients_(Opaque(Gradient::First(params, ColumnPlace(params, vector)))) {}

  // Adds the list of one of the two cells, and then the other's.
  template <int kAtOnce>
  __device__ __forceinline__ void AddLists(ListRange first, ListRange second, bool first_above) {
    if (max(first.end - first.begin, second.end - second.begin) >= params_.lists.window)
        [[unlikely]] {
#pragma unroll 1
      for (int turn = 0; turn < 2; ++turn) {
        AddLongList(turn == 0 ? first : second, (turn == 0) == first_above);
      }
      return;
    }
    AddPoints<kAtOnce>(first, second, first_above);
  }

  // Several points' loads are in flight at once, along with the numbers of the next ones.
  template <int kAtOnce>
  __device__ __forceinline__ void AddPoints(ListRange head, ListRange tail, bool head_above) {
    const int32_t head_count = head.end - head.begin;
    const int32_t count = head_count + tail.end - tail.begin;
    uint32_t numbers[kAtOnce] = {};
    Share<T> shares[kAtOnce] = {};
    Gradient gradients[kAtOnce] = {};
    const auto fetch_number = [&](int32_t index, uint32_t& number) {
      const uint32_t first = index < head_count ? head.begin : tail.begin - head_count;
      LoadIf(index < count, params_.lists.points[0] + (first + index), number);
    };
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) fetch_number(i, numbers[i]);
    for (int32_t first = 0; first < count; first += kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        // Past the end, an earlier point repeats with no weight.
        shares[i].Cancel();
        LoadIf(first + i < count, GradientOf(numbers[i]), gradients[i]);
        LoadIf(first + i < count, static_cast<const Share<T>*>(params_.lists.shares) + numbers[i],
               shares[i]);
        fetch_number(first + kAtOnce + i, numbers[i]);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        Add(shares[i], gradients[i], (first + i < head_count) == head_above);
    }
  }

  // Where the window that starts at `first` has its sums for the edge below it, or the one above.
  __device__ __forceinline__ Wide<T>* WindowSums(int32_t first, bool from_above) const {
    const int64_t index =
        int64_t{first / params_.lists.window} * params_.blocking.offset_group_vectors.value() +
        group_vector_;
    return static_cast<Wide<T>*>(params_.lists.window_sums) +
           (2 * index + from_above) * 2 * kChannels;
  }

  Wide<T> at[2 * kChannels] = {};  // The left pixel's, then the right one's.

 private:
  using Gradient = ColumnGradient<T, Stored>;

  __device__ __forceinline__ const Gradient* GradientOf(uint32_t number) const {
    const uint32_t tap = (number >> params_.lists.row_bits) - first_line_;
    const uint32_t row = number & ((1U << params_.lists.row_bits) - 1);
    return gradients_ + (row * params_.row_vectors + tap * params_.block_vectors.value());
  }

  __device__ __forceinline__ void Add(const Share<T>& share, const Gradient& gradient,
                                      bool from_above) {
    Wide<T> weights[2];
    share.Weigh(from_above, weights);
#pragma unroll
    for (int i = 0; i < 2 * kChannels; ++i) {
      at[i] = fma(weights[i / kChannels], gradient[i % kChannels], at[i]);
    }
  }

  // Its whole windows are summed already, which leaves a run of points before and after them.
  __device__ __forceinline__ void AddLongList(ListRange list, bool from_above) {
    const int32_t window = params_.lists.window;
    const int32_t first_whole = min((list.begin + window - 1) & -window, list.end);
    const int32_t end_whole = max(list.end & -window, first_whole);
#pragma unroll 1
    for (int run = 0; run < 2; ++run) {
      AddPoints<2>(run == 0 ? ListRange{list.begin, first_whole} : ListRange{end_whole, list.end},
                   {}, from_above);
    }
#pragma unroll 1
    for (int32_t first = first_whole; first < end_whole; first += window) {
      Wide<T> sums[2 * kChannels];
      LoadVectors(WindowSums(first, from_above), sums);
#pragma unroll
      for (int i = 0; i < 2 * kChannels; ++i) at[i] += sums[i];
    }
  }

  const BackwardParams& params_;
  int32_t group_vector_;
  uint32_t first_line_;
  const Gradient* gradients_;
};

}  // namespace deformd::conv::gpu

#pragma once

#include <cstdint>

#include "kernels/ops/cuda/packed_math.cuh"
#include "kernels/ops/cuda/vectors.cuh"
#include "kernels/ops/cuda/word.cuh"
#include "kernels/ops/deform_conv/cuda/patch.cuh"

namespace deformd::conv::gpu {

inline constexpr int kRunOutputs = kQuadOutputs / Patch::kQuadLanes;

// The sums for a run of consecutive output channels, in both of a lane's rows.
template <typename T>
struct RunSums {
  __device__ __forceinline__ void operator+=(const RunSums& other) {
#pragma unroll
    for (int row = 0; row < Patch::kRows; ++row) {
#pragma unroll
      for (int i = 0; i < kRunOutputs; ++i) at[row][i] += other.at[row][i];
    }
  }

  Wide<T> at[Patch::kRows][kRunOutputs];
};

// Partial sums interleave the vectors of a quad's runs, so that each access covers whole sectors.
template <typename T>
__device__ __forceinline__ int32_t PartialIndex(uint32_t output) {
  constexpr int kSize = Vector<Wide<T>>::kSize;
  const uint32_t in_run = output % kRunOutputs;
  return output / kQuadOutputs * kQuadOutputs + in_run / kSize * kSize * Patch::kQuadLanes +
         output % kQuadOutputs / kRunOutputs * kSize + in_run % kSize;
}

// One product's partial sums for one of a lane's rows, from the run that starts at `first`.
template <typename T>
__device__ __forceinline__ Wide<T>* PartialsOf(const SliceParams& params, const Patch& patch,
                                               int32_t product, int row, int32_t first) {
  const int64_t index = int64_t{product} * params.rows + patch.scratch_row(row);
  return static_cast<Wide<T>*>(params.partials) + index * params.blocking.padded_outputs +
         PartialIndex<T>(first);
}

template <typename T>
__device__ __forceinline__ const Wide<T>* BiasOfBlock(const SliceParams& params, int32_t block) {
  return static_cast<const Wide<T>*>(params.bias) + int64_t{block} * params.blocking.padded_outputs;
}

// Where a run's sums start. `first` is its first output within the block.
template <typename T>
__device__ __forceinline__ RunSums<T> BiasOf(const SliceParams& params, int32_t block,
                                             int32_t first) {
  RunSums<T> sums;
  LoadVectors(BiasOfBlock<T>(params, block) + first, sums.at[0]);
#pragma unroll
  for (int i = 0; i < kRunOutputs; ++i) sums.at[1][i] = sums.at[0][i];
  return sums;
}

// Writes a lane's sums to the output, in the widest stores that its layout and alignment allow.
// `kAnyCount` keeps them wide for output counts that are no multiple of a run.
template <typename T, bool kAnyCount = false>
class OutputWriter {
 public:
  __device__ __forceinline__ OutputWriter(const SliceParams& params, const Patch& patch,
                                          int32_t block)
      : outputs_(patch.valid(0) ? params.blocking.block_outputs : 0),
        stride_(patch.piece().output_stride),
        has_second_row_(patch.valid(1)) {
    const Layer& layer = params.layer;
    const Piece& piece = patch.piece();
    T* const output = static_cast<T*>(piece.output);
    const bool whole_runs = params.blocking.block_outputs % kRunOutputs == 0;
    vectors_ = whole_runs && stride_ == 1 && IsVectorAligned(output);
    // With an even width, a lane's two positions are always neighbours.
    pairs_ = (whole_runs || kAnyCount) && stride_ != 1 && piece.extent.out_width % 2 == 0 &&
             reinterpret_cast<uintptr_t>(output) % sizeof(Pair) == 0;
    const uint32_t first_output = block * params.blocking.block_outputs;
    T* const first = output + uint64_t{stride_} * first_output;
    rows_[0] = first + FirstChannel(piece, layer.out_channels, stride_, patch.pixel(0));
    rows_[1] =
        pairs_ ? nullptr : first + FirstChannel(piece, layer.out_channels, stride_, patch.pixel(1));
  }

  // Writes `kRuns` runs, kQuadOutputs apart, that start at the block's output `first`.
  template <int kRuns, typename SumsOfRun>
  __device__ __forceinline__ void Write(uint32_t first, const SumsOfRun& sums_of) const {
    if (vectors_) {
      ForEachRun<kRuns>(first, sums_of, [&](uint32_t output, const RunSums<T>& sums) {
        StoreVectors(rows_[0] + output, sums.at[0]);
        if (has_second_row_) StoreVectors(rows_[1] + output, sums.at[1]);
      });
    } else if (pairs_) {
      ForEachRun<kRuns>(first, sums_of, [&](uint32_t output, const RunSums<T>& sums) {
        T* const to = Opaque(rows_[0] + uint64_t{output} * stride_);
        __builtin_assume(__isGlobal(to));
#pragma unroll
        for (uint32_t i = 0; i < kRunOutputs; ++i) {
          if (!kAnyCount || output + i < outputs_)
            *reinterpret_cast<Pair*>(to + uint64_t{i} * stride_) =
                MakePair(sums.at[0][i], sums.at[1][i]);
        }
      });
    } else {
      ForEachRun<kRuns>(first, sums_of, [&](uint32_t output, const RunSums<T>& sums) {
#pragma unroll
        for (int i = 0; i < kRunOutputs; ++i) {
          const uint64_t at = uint64_t{output + i} * stride_;
          if (output + i < outputs_) rows_[0][at] = T(sums.at[0][i]);
          if (output + i < outputs_ && has_second_row_) rows_[1][at] = T(sums.at[1][i]);
        }
      });
    }
  }

 private:
  using Pair = WordOfSize<2 * sizeof(T)>;

  static __device__ __forceinline__ Pair MakePair(Wide<T> first, Wide<T> second) {
    const Wide<T> values[2] = {first, second};
    if constexpr (sizeof(T) == 2) {
      return BitCast<Pair>(PackFrom<T>(values));
    } else {
      return BitCast<Pair>(values);
    }
  }

  template <int kRuns, typename SumsOfRun, typename Store>
  __device__ __forceinline__ void ForEachRun(uint32_t first, const SumsOfRun& sums_of,
                                             const Store& store) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const uint32_t output = first + run * kQuadOutputs;
      if (output >= outputs_) return;
      store(output, sums_of(run));
    }
  }

  uint32_t outputs_;
  uint32_t stride_;
  bool has_second_row_;
  bool vectors_;
  bool pairs_;
  T* rows_[Patch::kRows];
};

// Writes a predictor's sums as offsets and masks. It has one block, and seldom whole runs.
template <typename T>
class PredictionWriter {
 public:
  __device__ __forceinline__ PredictionWriter(const SliceParams& params, const Patch& patch,
                                              int32_t block)
      : params_(params), writer_(params, patch, block) {}

  template <int kRuns, typename SumsOfRun>
  __device__ __forceinline__ void Write(uint32_t first, const SumsOfRun& sums_of) const {
    writer_.template Write<kRuns>(first, [&](int run) {
      return Activate(static_cast<int32_t>(first) + run * kQuadOutputs, sums_of(run));
    });
  }

 private:
  __device__ __forceinline__ RunSums<Wide<T>> Activate(int32_t first,
                                                       const RunSums<T>& sums) const {
    const auto scale = static_cast<Wide<T>>(params_.mask_scale);
    auto result = BitCast<RunSums<Wide<T>>>(sums);
    if (first + kRunOutputs <= params_.first_mask_channel) return result;
#pragma unroll
    for (auto& row : result.at) {
#pragma unroll
      for (int i = 0; i < kRunOutputs; ++i) {
        row[i] = first + i < params_.first_mask_channel ? row[i] : scale * Sigmoid(row[i]);
      }
    }
    return result;
  }

  static __device__ __forceinline__ Wide<T> Sigmoid(Wide<T> value) {
    if constexpr (sizeof(T) == 2) return __fdividef(1, 1 + __expf(-value));
    return 1 / (1 + exp(-value));
  }

  const SliceParams& params_;
  OutputWriter<Wide<T>, true> writer_;
};

template <typename T, Role kRole>
using WriterFor =
    std::conditional_t<kRole == Role::kPredictor, PredictionWriter<T>, OutputWriter<T>>;

}  // namespace deformd::conv::gpu

// Copies grad_output into the rows that the matrix products read, and sums it for grad_bias.
// Eight lanes write a cache line of one row, and L1 gathers their reads of planes into whole ones.

#include <algorithm>

#include "kernels/ops/deform_conv/cuda/backward/rows.cuh"
#include "kernels/ops/deform_conv/cuda/operand.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kMaxWarps = 8;
constexpr int kRowsAtOnce = kWarpLanes / kStepVectors;
constexpr int kLaneRows = kArrangedRows / kRowsAtOnce;

struct ArrangeParams {
  BackwardParams slice;
  Divisor32 block_vectors;  // Of outputs.
  int32_t vectors;
};

__device__ __forceinline__ int TileRow(int i) {
  return i * kRowsAtOnce + LaneIndex() / kStepVectors;
}
__device__ __forceinline__ int32_t SliceRow(int i) {
  return ReverseBlockIndex() * kArrangedRows + TileRow(i);
}

// One vector of outputs, in each of a lane's rows.
template <typename T>
class Strip {
 public:
  static constexpr int kSize = Vector<T>::kSize;

  __device__ __forceinline__ explicit Strip(const ArrangeParams& plan)
      : plan_(plan), params_(plan.slice) {}

  // `row_starts` has the index in grad_output of each of the tile's rows.
  __device__ __forceinline__ void Load(int32_t vector, const uint64_t* row_starts) {
    const int32_t outputs = params_.blocking.block_outputs;
    exists_ = vector < plan_.vectors;
    block_ = min(vector, plan_.vectors - 1) / plan_.block_vectors;
    first_ = min(vector, plan_.vectors - 1) % plan_.block_vectors * kSize;
    const uint32_t stride = params_.piece.output_stride;
    const T* const block = static_cast<const T*>(params_.piece.output) +
                           uint64_t{stride} * static_cast<uint32_t>(block_ * outputs);
    if (stride == 1 && outputs % kArrangedOutputs == 0 && IsVectorAligned(block)) {
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        LoadVectors(block + row_starts[TileRow(i)] + first_, rows_[i].elements);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        const T* const row = block + row_starts[TileRow(i)];
        // Padding repeats the last output, and meets weights of zero.
#pragma unroll
        for (int j = 0; j < kSize; ++j) {
          rows_[i][j] = row[uint64_t{stride} * static_cast<uint32_t>(min(first_ + j, outputs - 1))];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      if (SliceRow(i) >= params_.piece.positions) rows_[i] = {};
    }
  }

  template <bool kScaled>
  __device__ __forceinline__ void Store(void* matrix, int i, Wide<T> factor = 1) const {
    if (!exists_ || SliceRow(i) >= params_.rows) return;
    const int64_t index = (int64_t{block_} * params_.rows + SliceRow(i)) * params_.depth() + first_;
    Vector<T> values = rows_[i];
#pragma unroll
    for (int j = 0; j < kSize && kScaled; ++j) values[j] = Narrow<T>(Widen(values[j]) * factor);
    const int64_t apart = params_.blocking.padded_outputs;
    StoreOperand(params_.operand, matrix, index, values,
                 {.high = 0, .low = apart, .high_again = 2 * apart});
  }

  __device__ __forceinline__ const Vector<T>& row(int i) const { return rows_[i]; }

  __device__ __forceinline__ void AddToBias() const {
    const int32_t outputs = params_.blocking.block_outputs;
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      Wide<T> sum = 0;
#pragma unroll
      for (const Vector<T>& row : rows_) sum += Widen(row[j]);
      sum += __shfl_xor_sync(kWholeWarp, sum, kStepVectors);
      sum += __shfl_xor_sync(kWholeWarp, sum, 2 * kStepVectors);
      if (!exists_ || first_ + j >= outputs || TileRow(0) != j % kRowsAtOnce) continue;
      Wide<T>* const kept = static_cast<Wide<T>*>(params_.bias_sums) +
                            int64_t{ReverseBlockIndex()} * params_.layer.out_channels +
                            block_ * outputs + first_ + j;
      // The one addend of this launch: an atomic only spares the wait for the earlier sum.
      if (params_.first_slice) {
        *kept = sum;
      } else {
        atomicAdd(kept, sum);
      }
    }
  }

 private:
  const ArrangeParams& plan_;
  const BackwardParams& params_;
  bool exists_;
  int32_t block_;
  int32_t first_;
  Vector<T> rows_[kLaneRows];
};

// The power of two that brings a row as high as leaves its column gradients finite in float16.
__device__ __forceinline__ int ShiftFor(const BackwardParams& params, int weight_order,
                                        float largest) {
  constexpr int kTopOrder = 15;
  constexpr int kLeastNormalOrder = -13;
  const int terms_order = 32 - __clz(params.layer.group_out_channels() - 1);
  const int target = min(max(kTopOrder - weight_order - terms_order, kLeastNormalOrder), kTopOrder);
  return target - Float16Order(largest);
}

template <typename T>
__global__ void __launch_bounds__(kMaxWarps* kWarpLanes, 2)
    Arrange(const __grid_constant__ ArrangeParams plan) {
  __shared__ uint64_t row_starts[kArrangedRows];
  __shared__ int largest_bits[kArrangedRows];  // Magnitudes' bits sort as the magnitudes do.
  const BackwardParams& params = plan.slice;
  const Piece& piece = params.piece;
  if (ThreadIndex() < kArrangedRows) {
    row_starts[ThreadIndex()] =
        FirstChannel(piece, params.layer.out_channels, piece.output_stride,
                     PixelOfRow(piece, ReverseBlockIndex() * kArrangedRows + ThreadIndex()));
    largest_bits[ThreadIndex()] = 0;
  }
  TakeTurn();
  __syncthreads();

  const bool scales = std::is_same_v<T, __half> && params.row_scales != nullptr;
  const int weight_order = scales ? *params.weight_order : 0;
  const int32_t first_vector = WarpIndex() * kStepVectors;
  const int32_t at_once = BlockThreads() / kRowsAtOnce;
  Strip<T> strip(plan);
  for (int32_t vector = first_vector; vector < plan.vectors; vector += at_once) {
    strip.Load(vector + LaneIndex() % kStepVectors, row_starts);
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      if (params.arranged != nullptr) strip.template Store<false>(params.arranged, i);
      if (!scales) continue;
      const float largest = ReduceLanes(LargestFinite(strip.row(i)), kStepVectors,
                                        [](float a, float b) { return fmaxf(a, b); });
      if (LaneIndex() % kStepVectors == 0) {
        atomicMax(&largest_bits[TileRow(i)], __float_as_int(largest));
      }
    }
    if (params.bias_sums != nullptr) strip.AddToBias();
  }
  if (!scales) return;

  __syncthreads();
  const int shift = ShiftFor(params, weight_order, __int_as_float(largest_bits[LaneIndex()]));
  const int32_t row = ReverseBlockIndex() * kArrangedRows + ThreadIndex();
  if (ThreadIndex() < kArrangedRows && row < params.rows) {
    params.row_scales[row] = scalbnf(1, -shift);
  }
  const float factor = scalbnf(1, shift);
  for (int32_t vector = first_vector; vector < plan.vectors; vector += at_once) {
    if (plan.vectors > at_once) strip.Load(vector + LaneIndex() % kStepVectors, row_starts);
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      strip.template Store<true>(params.scaled, i, __shfl_sync(kWholeWarp, factor, TileRow(i)));
    }
  }
}

}  // namespace

cudaError_t LaunchArrange(const BackwardParams& params, cudaStream_t stream) {
  const Blocking& blocking = params.blocking;
  const int32_t block_vectors = blocking.padded_outputs / blocking.vector_channels;
  const ArrangeParams plan{params, Divisor32(block_vectors), blocking.blocks * block_vectors};
  const Grid grid{.blocks = CeilDiv(params.rows, kArrangedRows),
                  .threads = std::min(CeilDiv(plan.vectors, kStepVectors), kMaxWarps) * kWarpLanes,
                  .overlap = true};
  return VisitDeviceFloating(params.layer.dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(Arrange<T>, grid, plan, stream);
  });
}

}  // namespace deformd::conv::gpu

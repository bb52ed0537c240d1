// Repacks weights into the order in which each path reads them, with zeros for all padding.

#include <algorithm>

#include "kernels/ops/cuda/packed_math.cuh"
#include "kernels/ops/deform_conv/cuda/epilogue.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kThreads = 256;

// One channel of one vector of a step, for one output.
struct Place {
  int32_t block;
  int32_t step;
  int32_t output;
  int32_t slot;
  int32_t element;
};

__host__ __device__ int64_t PlaceCount(const Blocking& blocking) {
  return int64_t{blocking.blocks} * blocking.padded_steps() * blocking.padded_outputs *
         kStepVectors * blocking.vector_channels;
}

__device__ Place PlaceAt(int64_t index, const Blocking& blocking) {
  const auto take = [&](int32_t size) {
    const auto digit = static_cast<int32_t>(index % size);
    index /= size;
    return digit;
  };
  Place place{};
  place.element = take(blocking.vector_channels);
  place.slot = take(kStepVectors);
  place.step = take(blocking.padded_steps());
  place.output = take(blocking.padded_outputs);
  place.block = static_cast<int32_t>(index);
  return place;
}

template <typename T>
__device__ T WeightAt(const PackParams& params, const Place& place) {
  const Layer& layer = params.layer;
  const Blocking& blocking = params.blocking;
  const int32_t vector = blocking.VectorAt(place.step / blocking.chunk_steps, place.slot);
  const int32_t tap = blocking.TapAt(place.step % blocking.chunk_steps, place.slot);
  if (vector >= blocking.block_vectors || tap >= layer.taps() ||
      place.output >= blocking.block_outputs)
    return T(0.0F);
  const Blocking::Source source = blocking.SourceOf(place.block * blocking.block_vectors + vector);
  const int32_t channel = source.channel + place.element;
  const int32_t output = place.block * blocking.block_outputs + place.output;
  if (place.element >= source.count ||
      channel / layer.group_channels() != output / layer.group_out_channels()) {
    return T(0.0F);
  }
  const int64_t filter =
      int64_t{output} * layer.group_channels() + channel % layer.group_channels();
  return static_cast<const T*>(params.weight)[filter * layer.taps() + tap];
}

// (products, padded_outputs, parts, depth). `part` is 1 for the low half of a split operand.
__device__ int64_t ColumnsIndex(const PackParams& params, const Place& place, int part) {
  const Blocking& blocking = params.blocking;
  const int32_t product = place.block * blocking.splits + place.step / blocking.split_steps;
  const int64_t row = int64_t{product} * blocking.padded_outputs + place.output;
  const int64_t parts = params.operand == Operand::kSplit ? 2 : 1;
  const int64_t step =
      (row * parts + part) * blocking.split_steps.value() + place.step % blocking.split_steps;
  return (step * kStepVectors + place.slot) * blocking.vector_channels + place.element;
}

// (blocks, steps, padded_outputs, 64 half-precision values), with the last two axes permuted to
// match what a lane holds: of the samples a vector (see Samples), of the sums a run (RunSums).
__device__ int64_t FusedIndex(const PackParams& params, const Place& place, int part) {
  const Blocking& blocking = params.blocking;
  const int64_t step = int64_t{place.block} * blocking.padded_steps() + place.step;
  const int in_quad = place.output % kQuadOutputs;
  const int in_run = in_quad % kRunOutputs;
  // The matrix instructions see eight outputs at a time, and give each lane two of them.
  const int octet = place.output / kQuadOutputs * 4 + in_run / 2;
  const int in_octet = in_quad / kRunOutputs * 2 + in_run % 2;
  const int half = place.slot / Patch::kQuadLanes;
  const int quad_lane = place.slot % Patch::kQuadLanes;
  const int element = part * 4 + place.element;

  // mma.sync reads one vector in each lane. wgmma reads 128-byte swizzled rows in natural order.
  const int within =
      params.layout == WeightLayout::kMma
          ? ((half * 8 + in_octet) * Patch::kQuadLanes + quad_lane) * 8 + element
          : in_octet * 64 + ((half * 4 + element / 2) ^ in_octet) * 8 + quad_lane * 2 + element % 2;
  return (step * blocking.padded_outputs + int64_t{octet} * 8) * 64 + within;
}

template <typename Stored>
__device__ void Put(const PackParams& params, const Place& place, int part, Stored value) {
  const bool columns = params.layout == WeightLayout::kColumns;
  const int64_t index =
      columns ? ColumnsIndex(params, place, part) : FusedIndex(params, place, part);
  static_cast<Stored*>(params.packed_weights)[index] = value;
}

template <typename T>
__device__ void PackBias(const PackParams& params, const Place& place) {
  if (place.step != 0 || place.slot != 0 || place.element != 0) return;
  const Blocking& blocking = params.blocking;
  const bool real = params.layer.has_bias && place.output < blocking.block_outputs;
  const auto* bias = static_cast<const T*>(params.bias);
  auto* packed = static_cast<Wide<T>*>(params.packed_bias);
  packed[int64_t{place.block} * blocking.padded_outputs + place.output] =
      real ? Widen(bias[place.block * blocking.block_outputs + place.output]) : 0;
}

template <typename T>
__device__ void PackPlace(const PackParams& params, Place place) {
  const T weight = WeightAt<T>(params, place);
  PackBias<T>(params, place);
  if (params.layout == WeightLayout::kColumns) place.output = PartialIndex<T>(place.output);
  if (params.operand == Operand::kSplit) {
    const SplitPair parts = SplitFloats(static_cast<float>(weight), 0);
    Put(params, place, 0, static_cast<uint16_t>(parts.high));
    Put(params, place, 1, static_cast<uint16_t>(parts.low));
  } else if (params.operand == Operand::kWidened) {
    Put(params, place, 0, Widen(weight));
  } else {
    Put(params, place, 0, weight);
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) Pack(const __grid_constant__ PackParams params) {
  for (int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
       index < PlaceCount(params.blocking); index += int64_t{gridDim.x} * kThreads) {
    PackPlace<T>(params, PlaceAt(index, params.blocking));
  }
}

}  // namespace

cudaError_t LaunchPack(const PackParams& params, cudaStream_t stream) {
  constexpr int64_t kMaxBlocks = 1 << 20;
  const Grid grid{std::min(CeilDiv(PlaceCount(params.blocking), kThreads), kMaxBlocks), kThreads};
  return VisitDeviceFloating(params.layer.dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(Pack<T>, grid, params, stream);
  });
}

}  // namespace deformd::conv::gpu

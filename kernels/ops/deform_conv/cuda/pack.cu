// Repacks weights into the order in which each path reads them, with zeros for all padding.

#include "kernels/ops/deform_conv/cuda/epilogue.cuh"
#include "kernels/ops/deform_conv/cuda/operand.cuh"
#include "kernels/ops/deform_conv/cuda/padded_weight.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kThreads = 128;

// One vector of a step, for one output.
struct Place {
  int32_t block;
  int32_t step;
  int32_t output;
  int32_t slot;
};

// (products, padded_outputs, parts, depth), with the high parts of split operands first.
template <typename T>
__device__ void PutForColumns(const PackParams& params, const Place& place,
                              const Vector<T>& weights) {
  const Blocking& blocking = params.blocking;
  const int32_t product = place.block * blocking.splits + place.step / blocking.split_steps;
  const int64_t row = int64_t{product} * blocking.padded_outputs + PartialIndex<T>(place.output);
  const int64_t parts = params.operand == Operand::kSplit ? 2 : 1;
  const int32_t depth = blocking.split_steps.value() * kStepVectors * Vector<T>::kSize;
  const int32_t vector = place.step % blocking.split_steps * kStepVectors + place.slot;
  StoreOperand(params.operand, params.packed_weights,
               row * parts * depth + vector * Vector<T>::kSize, weights, {.high = 0, .low = depth});
}

// (blocks, steps, padded_outputs, 64 half-precision values), with the last two axes permuted to
// match what a lane holds: of the samples a vector (see Samples), of the sums a run (RunSums).
__device__ void PutForFused(const PackParams& params, const Place& place, uint4 words) {
  const Blocking& blocking = params.blocking;
  const int64_t step = int64_t{place.block} * blocking.padded_steps() + place.step;
  const int in_quad = place.output % kQuadOutputs;
  const int in_run = in_quad % kRunOutputs;
  // The matrix instructions see eight outputs at a time, and give each lane two of them.
  const int octet = place.output / kQuadOutputs * 4 + in_run / 2;
  const int in_octet = in_quad / kRunOutputs * 2 + in_run % 2;
  const int half = place.slot / Patch::kQuadLanes;
  const int quad_lane = place.slot % Patch::kQuadLanes;
  uint4* const matrix = static_cast<uint4*>(params.packed_weights) +
                        (step * blocking.padded_outputs + int64_t{octet} * 8) * kStepVectors;

  // mma.sync reads one vector in each lane. wgmma reads 128-byte swizzled rows in natural order.
  if (params.layout == WeightLayout::kMma) {
    matrix[(half * 8 + in_octet) * Patch::kQuadLanes + quad_lane] = words;
    return;
  }
  const uint32_t pairs[] = {words.x, words.y, words.z, words.w};
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    uint4& vector = matrix[in_octet * kStepVectors + ((half * 4 + pair) ^ in_octet)];
    reinterpret_cast<uint32_t*>(&vector)[quad_lane] = pairs[pair];
  }
}

template <typename T>
__device__ void PutBias(const PackParams& params, const Place& place) {
  const Blocking& blocking = params.blocking;
  const bool real = params.layer.has_bias && place.output < blocking.block_outputs;
  const int32_t output = place.block * blocking.block_outputs + place.output;
  auto* packed = static_cast<Wide<T>*>(params.packed_bias);
  packed[int64_t{place.block} * blocking.padded_outputs + place.output] =
      real ? Widen(LoadWeight<T>(params.layer, params.bias, output)) : 0;
}

__host__ __device__ uint32_t BlocksPerOutput(const Blocking& blocking) {
  return CeilDiv(blocking.padded_steps() * kStepVectors, kThreads);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) Pack(const __grid_constant__ PackParams params) {
  const Blocking& blocking = params.blocking;
  const auto output = static_cast<int32_t>(blockIdx.x / BlocksPerOutput(blocking));
  const int32_t vector = blockIdx.x % BlocksPerOutput(blocking) * kThreads + ThreadIndex();
  const Place place{output / blocking.padded_outputs, vector / kStepVectors,
                    output % blocking.padded_outputs, vector % kStepVectors};
  if (place.step >= blocking.padded_steps()) return;
  if (vector == 0) PutBias<T>(params, place);
  const Vector<T> weights = PaddedWeights<T>(
      params, params.weight,
      {.block = place.block,
       .output = place.output,
       .tap = blocking.TapAt(place.step % blocking.chunk_steps, place.slot),
       .vector = blocking.VectorAt(place.step / blocking.chunk_steps, place.slot)});
  if (params.layout == WeightLayout::kColumns) return PutForColumns(params, place, weights);
  PutForFused(params, place, OperandWords(weights));
}

}  // namespace

cudaError_t LaunchPack(const PackParams& params, cudaStream_t stream) {
  const Blocking& blocking = params.blocking;
  const Grid grid{int64_t{blocking.blocks} * blocking.padded_outputs * BlocksPerOutput(blocking),
                  kThreads};
  return VisitDeviceFloating(params.layer.dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(Pack<T>, grid, params, stream);
  });
}

}  // namespace deformd::conv::gpu

// Copies inputs to channels-last vectors. A thread reads a run of pixels from each channel of one
// vector and transposes them in registers, so reads and writes both cover whole sectors.

#include <bit>

#include "kernels/ops/cuda/launch.cuh"
#include "kernels/ops/cuda/packed_math.cuh"
#include "kernels/ops/deform_conv/cuda/params.h"

namespace deformd::conv::gpu {
namespace {

constexpr int kThreads = 256;

struct Work {
  StageImages images;
  int32_t run;  // Pixels that one load reads.
};

struct Params {
  Blocking blocking;
  int32_t channels;
  bool channels_last;
  Divisor32 lanes;  // Adjacent threads that take the vectors of one chunk.
  Divisor32 chunks;
  ItemList<Work> work;  // In units of thread blocks.
};

template <typename Bits, int kRun>
__device__ __forceinline__ void CopyRun(const Params& params, const StageImages& images,
                                        int32_t vector, int64_t run_index) {
  struct Run {
    Bits at[kRun];
  };
  using Word = WordOfSize<sizeof(Run)>;
  if (run_index * kRun >= int64_t{images.images} * images.pixels) return;
  const auto pixel = static_cast<uint32_t>(run_index * kRun);
  const int64_t image_pixel = pixel - pixel % images.pixels;
  const int64_t stride = params.channels_last ? 1 : images.pixels;
  const Blocking::Source source = params.blocking.SourceOf(vector);
  const Bits* from = static_cast<const Bits*>(images.input) + source.channel * stride +
                     (params.channels_last ? int64_t{pixel} * params.channels
                                           : image_pixel * (params.channels - 1) + pixel);
  // Padding repeats the last channel, and meets weights of zero. With no branch between them, the
  // loads are all in flight at once.
  Word words[Vector<Bits>::kSize];
#pragma unroll
  for (int channel = 0; channel < Vector<Bits>::kSize; ++channel) {
    words[channel] =
        __ldg(reinterpret_cast<const Word*>(from + min(channel, source.count - 1) * stride));
  }
  auto* to = static_cast<Vector<Bits>*>(images.staged) +
             int64_t{pixel} * params.blocking.pixel_vectors + vector;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Vector<Bits> gathered;
#pragma unroll
    for (int channel = 0; channel < Vector<Bits>::kSize; ++channel) {
      gathered[channel] = BitCast<Run>(words[channel]).at[i];
    }
    StoreVector(to[int64_t{i} * params.blocking.pixel_vectors].elements, gathered);
  }
}

template <typename Bits, int kRun = Vector<Bits>::kSize>
__device__ __forceinline__ void Copy(const Params& params, const Work& work, int32_t vector,
                                     int64_t run_index) {
  if constexpr (kRun > 1) {
    if (work.run < kRun) return Copy<Bits, kRun / 2>(params, work, vector, run_index);
  }
  CopyRun<Bits, kRun>(params, work.images, vector, run_index);
}

template <typename Bits>
__global__ void __launch_bounds__(kThreads, 4) Stage(const __grid_constant__ Params params) {
  AllowNextKernel();
  const auto [work, unit] = params.work.Find(static_cast<int32_t>(blockIdx.x));
  const auto thread = static_cast<int32_t>(threadIdx.x);
  const int32_t vector = unit % params.chunks * kStepVectors + thread % params.lanes;
  if (vector >= params.blocking.pixel_vectors) return;
  Copy<Bits>(params, work, vector,
             int64_t{unit / params.chunks} * (kThreads / params.lanes) + thread / params.lanes);
}

// The longest run for which every load is aligned.
int32_t RunFor(const Layer& layer, const StageImages& images) {
  if (layer.channels_last) return 1;
  const uint64_t size = SizeOf(layer.dtype);
  const uint64_t bits = reinterpret_cast<uintptr_t>(images.input) | images.pixels * size;
  return static_cast<int32_t>((1U << std::countr_zero(bits | kVectorBytes)) / size);
}

}  // namespace

cudaError_t LaunchStage(const StageParams& stage, cudaStream_t stream) {
  const auto vectors = static_cast<uint32_t>(stage.blocking.pixel_vectors);
  Params params{.blocking = stage.blocking,
                .channels = stage.layer.channels,
                .channels_last = stage.layer.channels_last,
                .lanes = Divisor32(std::min<int32_t>(kStepVectors, std::bit_ceil(vectors))),
                .chunks = Divisor32(CeilDiv(stage.blocking.pixel_vectors, kStepVectors)),
                .work = {}};
  for (int index = 0; index < stage.count; ++index) {
    const StageImages& images = stage.list[index];
    const int32_t run = RunFor(stage.layer, images);
    const int64_t runs = int64_t{images.images} * images.pixels / run;
    params.work.Add({images, run}, CeilDiv(runs, kThreads / params.lanes) * params.chunks.value());
  }
  const int size = SizeOf(stage.layer.dtype);
  auto* kernel = Stage<uint16_t>;
  if (size > 2) kernel = size == 4 ? Stage<uint32_t> : Stage<uint64_t>;
  return LaunchKernel(kernel, {params.work.units(), kThreads}, params, stream);
}

}  // namespace deformd::conv::gpu

#pragma once

#include <cstdint>

#include "kernels/ops/deform_conv/cuda/corners.cuh"
#include "kernels/ops/deform_conv/cuda/samples.cuh"

namespace deformd::conv::gpu {

// The Sampler of an ordinary convolution: each tap reads one pixel, a step ahead of its use.
// `kOneTap` says that a step takes one tap.
template <typename T, bool kOneTap>
class RigidSampler {
 public:
  static constexpr Role kRole = Role::kPredictor;
  struct Storage {};

  __device__ __forceinline__ RigidSampler(const SliceParams& params, const Patch& patch,
                                          Storage& /*storage*/, int32_t /*block*/,
                                          int32_t first_step)
      : params_(params), piece_(patch.piece()), step_(first_step) {
#pragma unroll
    for (int row = 0; row < Patch::kRows; ++row) {
      const Pixel pixel = patch.pixel(row);
      origins_[row] = {pixel.image * piece_.extent.pixels(), params.layer.rows.Base(pixel.y, 0),
                       params.layer.columns.Base(pixel.x, 0)};
    }
    AwaitPreviousKernel();
    Fetch();
  }

  __device__ __forceinline__ Samples<T> Next(bool last) {
    const Samples<T> samples = in_flight_;
    ++step_;
    if (!last) Fetch();
    return samples;
  }

 private:
  // Where an output pixel's first tap reads.
  struct Origin {
    int32_t image_pixel;
    int32_t y;
    int32_t x;
  };

  // The pixels that a tap reads for the lane's rows, or null.
  __device__ __forceinline__ void Find(int32_t tap,
                                       const std::byte* (&pixels)[Patch::kRows]) const {
    const Layer& layer = params_.layer;
    const Blocking& blocking = params_.blocking;
    const uint32_t height = tap < layer.taps() ? piece_.extent.height : 0;
    const uint32_t width = piece_.extent.width;
    const uint32_t stride = blocking.pixel_vectors * kVectorBytes;
#pragma unroll
    for (int row = 0; row < Patch::kRows; ++row) {
      const uint32_t y = origins_[row].y + tap / blocking.kernel_width * layer.rows.dilation;
      const uint32_t x = origins_[row].x + tap % blocking.kernel_width * layer.columns.dilation;
      const uint64_t pixel = origins_[row].image_pixel + y * width + x;
      pixels[row] = y < height && x < width ? piece_.source + pixel * stride : nullptr;
    }
  }

  __device__ __forceinline__ void Fetch() {
    const Blocking& blocking = params_.blocking;
    const int32_t chunk = step_ / blocking.chunk_steps;
    const int32_t chunk_step = step_ % blocking.chunk_steps;
    const std::byte* pixels[Patch::kRows];
    if (kOneTap) Find(chunk_step, pixels);
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      if (!kOneTap) Find(blocking.TapAt(chunk_step, SlotOf(turn)), pixels);
      // Past the end this repeats the last vector, whose copies meet weights of zero.
      const uint32_t vector = min(
          kOneTap ? chunk * kStepVectors + SlotOf(turn) : blocking.VectorAt(chunk, SlotOf(turn)),
          blocking.pixel_vectors - 1);
#pragma unroll
      for (int row = 0; row < Patch::kRows; ++row) {
        const void* const source = pixels[row] + static_cast<uint32_t>(vector * kVectorBytes);
        in_flight_.turns[row][turn] = StartLoad(pixels[row] != nullptr ? source : &kZeroVector);
      }
    }
  }

  const SliceParams& params_;
  const Piece& piece_;
  int32_t step_;
  Origin origins_[Patch::kRows];
  Samples<T> in_flight_;
};

}  // namespace deformd::conv::gpu

#pragma once

// How the backward kernels find a slice's rows and read its column gradients.

#include <cstdint>
#include <type_traits>

#include "kernels/ops/cuda/launch.cuh"
#include "kernels/ops/cuda/vectors.cuh"
#include "kernels/ops/deform_conv/cuda/backward/params.h"
#include "kernels/ops/deform_conv/cuda/patch.cuh"

namespace deformd::conv::gpu {

// Calls visit.operator()<T, Stored>() with the data's type and that of its column gradients.
template <typename Visitor>
cudaError_t VisitStoredTypes(const BackwardParams& params, const Visitor& visit) {
  return VisitDeviceFloating(params.layer.dtype, [&]<typename T>(std::type_identity<T>) {
    if (params.gradient_dtype == params.layer.dtype) return visit.template operator()<T, T>();
    return visit.template operator()<T, Wide<T>>();
  });
}

// The types that need the fewest registers, so that more thread blocks are resident.
template <typename T, typename Stored>
inline constexpr bool kLean = sizeof(T) == sizeof(Stored) && sizeof(T) < sizeof(double);

// A backward kernel's first act. It lets the next one's blocks be placed while this one runs.
__device__ __forceinline__ void TakeTurn() {
  AwaitPreviousKernel();
  AllowNextKernel();
}

// cuBLASLt works from the first row to the last. A kernel that goes the other way starts on what
// the one before it left in L2, and leaves there what the next one starts on.
__device__ __forceinline__ int32_t ReverseBlockIndex() {
  return static_cast<int32_t>(gridDim.x - 1 - blockIdx.x);
}

// Rows past the piece's end repeat its last, so they are safe to read.
__device__ __forceinline__ Pixel PixelOfRow(const Piece& piece, int32_t row) {
  const int32_t position = piece.first_position + min(row, piece.positions - 1);
  const int32_t in_image = position % piece.out_pixels;
  return {position / piece.out_pixels, in_image / piece.out_width, in_image % piece.out_width};
}

template <typename T>
__device__ __forceinline__ float LargestFinite(const Vector<T>& vector) {
  float largest = 0;
#pragma unroll
  for (const T value : vector.elements) {
    const float magnitude = fabsf(static_cast<float>(value));
    largest = isinf(magnitude) ? largest : fmaxf(largest, magnitude);
  }
  return largest;
}

// The least power of two above a finite float16's magnitude.
__device__ __forceinline__ int Float16Order(float magnitude) {
  constexpr float kLeast = 0x1p-24F;
  return ilogbf(fmaxf(magnitude, kLeast)) + 1;
}

__device__ __forceinline__ float RowScale(const BackwardParams& params, int32_t row) {
  return params.row_scales == nullptr ? 1 : params.row_scales[row];
}

// Gives a point's image and offset group from its number.
class PlaneFinder {
 public:
  struct Plane {
    int32_t image;
    int32_t group;
  };

  explicit PlaneFinder(const BackwardParams& params)
      : row_bits_(params.lists.row_bits),
        image_rows_(params.image_rows),
        taps_(params.layer.taps()) {}

  __device__ __forceinline__ Plane Find(uint32_t number) const {
    const uint32_t line = number >> row_bits_;
    return {image_rows_.Quotient(number - (line << row_bits_)), taps_.Quotient(line)};
  }

 private:
  int32_t row_bits_;
  Divisor32 image_rows_;
  Divisor32 taps_;
};

// Where a staged vector lies in the matrices of columns, in the first row and tap.
struct ColumnPlace {
  __device__ __forceinline__ ColumnPlace(const BackwardParams& params, int32_t vector)
      : row(int64_t{vector / params.block_vectors} * params.rows),
        index(vector % params.block_vectors) {}

  int64_t row;
  int32_t index;
};

// One vector's column gradients, as they are in memory.
template <typename T, typename Stored>
class alignas(kVectorBytes) ColumnGradient {
 public:
  static __device__ __forceinline__ const ColumnGradient* First(const BackwardParams& params,
                                                                const ColumnPlace& place) {
    return reinterpret_cast<const ColumnGradient*>(params.column_gradients) +
           place.row * params.row_vectors + place.index;
  }

  __device__ __forceinline__ Wide<T> operator[](int channel) const {
    constexpr int kSize = Vector<Stored>::kSize;
    return Widen(BitCast<Vector<Stored>>(bits_[channel / kSize])[channel % kSize]);
  }

 private:
  uint4 bits_[Vector<T>::kSize * sizeof(Stored) / kVectorBytes];
};

}  // namespace deformd::conv::gpu

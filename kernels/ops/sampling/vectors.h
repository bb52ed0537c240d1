#pragma once

// The CPU's vector loops over blocked maps. A `line` is the kBlockChannels floats of one pixel.

#include <cstdint>
#include <span>

#include "kernels/core/host_types.h"
#include "kernels/ops/sampling/blocked_maps.h"

namespace deformd::sampling {

// VisitFloating for the types that blocked maps are made from.
template <typename Visitor>
void VisitFloat32OrHalf(DType dtype, const Visitor& visit) {
  VisitFloating(dtype, [&]<typename T>(std::type_identity<T> type) {
    if constexpr (!std::is_same_v<T, double>) visit(type);
  });
}

template <typename T>
inline constexpr DType kDTypeOf = DType::kFloat32;
template <>
inline constexpr DType kDTypeOf<hwy::float16_t> = DType::kFloat16;
template <>
inline constexpr DType kDTypeOf<hwy::bfloat16_t> = DType::kBFloat16;

// to[column][row] = from[row][column]
void Transpose(const float* from, int64_t from_stride, int rows, int columns, float* to,
               int64_t to_stride);

// Conversions, which for float16 would otherwise be a library call for each element.
void WidenRow(DType dtype, const void* from, int count, float* to);
void NarrowRow(DType dtype, const float* from, int count, void* to);

struct WeightedPixel {
  int32_t pixel;
  float weight;
};

// Consecutive channel blocks of one map.
struct BlockRun {
  float* first;
  int64_t stride;
  int count;
};

// Adds the weighted sum of the pixels to `lines`, which has a line for each block.
void GatherLines(const BlockRun& blocks, std::span<const WeightedPixel> pixels, float* lines);

// The adjoint: adds each line, weighted, to the pixels of its block.
void ScatterLines(const BlockRun& blocks, std::span<const WeightedPixel> pixels,
                  const float* lines);

// The sum of the products of `lines` with one pixel's lines.
float DotLines(const BlockRun& blocks, int32_t pixel, const float* lines);

// Two pixels and the weight of the second. A dead point has a negative `low`.
struct PixelPair {
  int32_t low;
  int32_t high;
  float high_weight;
};

// For each channel, raises `largest` to the greatest of the points, and where it does sets `argmax`
// to the point's number. Each is `across` moved by one of `points`, numbered from `first_number`.
// Point 0 always sets both.
void KeepLargest(const float* block, PixelPair across, std::span<const PixelPair> points,
                 int32_t first_number, float* largest, int32_t* argmax);

}  // namespace deformd::sampling

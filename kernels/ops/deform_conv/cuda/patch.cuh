#pragma once

#include <cstdint>

#include "kernels/ops/cuda/launch.cuh"
#include "kernels/ops/cuda/warp.cuh"
#include "kernels/ops/deform_conv/cuda/params.h"

namespace deformd::conv::gpu {

struct Pixel {
  int32_t image;
  int32_t y;
  int32_t x;
};

template <uint32_t kUsual>
__device__ __forceinline__ uint32_t DivideMostlyBy(uint32_t dividend, uint32_t divisor) {
  if (divisor == kUsual) [[likely]]
    return dividend / kUsual;
  return dividend / divisor;
}

// Tile order: tiles in rows, and pixels in rows within a tile. Consecutive positions then sample
// a compact neighbourhood, which stays in L1. Tiles at the edges shrink, so none holds padding.
__device__ __forceinline__ Pixel PixelAt(int32_t position, const Piece& piece) {
  constexpr uint32_t kTileHeight = kStripRows;
  constexpr uint32_t kTileWidth = 16;
  const int32_t in_image = position % piece.out_pixels;
  const uint32_t top =
      static_cast<uint32_t>(in_image / piece.out_width) / kTileHeight * kTileHeight;
  const uint32_t height = min(kTileHeight, piece.extent.out_height - top);
  const uint32_t in_strip = in_image - top * piece.out_width.value();
  const uint32_t left = DivideMostlyBy<kTileHeight>(in_strip / kTileWidth, height) * kTileWidth;
  const uint32_t width = min(kTileWidth, piece.out_width.value() - left);
  const uint32_t in_tile = in_strip - left * height;
  const uint32_t row = DivideMostlyBy<kTileWidth>(in_tile, width);
  return {position / piece.out_pixels, static_cast<int32_t>(top + row),
          static_cast<int32_t>(left + in_tile - row * width)};
}

// The index of a pixel's first channel in an output-sized map: offset, mask or output.
__device__ __forceinline__ uint64_t FirstChannel(const Piece& piece, uint32_t channels,
                                                 uint32_t stride, const Pixel& pixel) {
  const uint32_t in_image = pixel.y * piece.out_width.value() + pixel.x;
  const uint32_t image = pixel.image * piece.out_pixels.value();
  if (stride == 1) return uint64_t{image + in_image} * channels;
  return uint64_t{image} * channels + in_image;
}

// A warp's patch, divided among its lanes as tensor cores divide a 16-row operand: each quad of
// lanes owns two rows, which here are two consecutive positions.
class Patch {
 public:
  static constexpr int kRows = 2;
  static constexpr int kQuadLanes = 4;

  // An index past the slice's last patch gives one with no valid rows.
  __device__ __forceinline__ Patch(const SliceParams& params, int32_t index)
      : Patch(params.pieces.Find(min(index, params.pieces.units() - 1)),
              index < params.pieces.units()) {}

  static __device__ __forceinline__ int quad() { return LaneIndex() / kQuadLanes; }
  static __device__ __forceinline__ int quad_lane() { return LaneIndex() % kQuadLanes; }

  __device__ __forceinline__ const Piece& piece() const { return piece_; }
  __device__ __forceinline__ bool valid(int row) const { return Index(row) < piece_.positions; }
  __device__ __forceinline__ int32_t scratch_row(int row) const {
    return piece_.first_row + Index(row);
  }

  __device__ __forceinline__ Pixel pixel(int row) const { return pixel_at(quad() * kRows + row); }

  // A position that is not valid repeats the last one that is, so it is safe to sample.
  __device__ __forceinline__ Pixel pixel_at(int position) const {
    return PixelAt(piece_.first_position + min(first_ + position, piece_.positions - 1), piece_);
  }

 private:
  __device__ __forceinline__ Patch(ItemList<Piece>::Found found, bool exists)
      : piece_(found.entry), first_(exists ? found.unit * kPatchPositions : piece_.positions) {}

  __device__ __forceinline__ int32_t Index(int row) const { return first_ + quad() * kRows + row; }

  const Piece& piece_;
  int32_t first_;
};

}  // namespace deformd::conv::gpu

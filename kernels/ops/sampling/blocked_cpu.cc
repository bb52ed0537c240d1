#include "kernels/ops/sampling/blocked.h"
#include "kernels/ops/sampling/vectors.h"
#include "kernels/runtime/parallel.h"

namespace deformd::sampling {
namespace {

constexpr int kTilePixels = 128;
constexpr int kTaskPixels = 16 * kTilePixels;

// Some pixels of one channel block, in both layouts.
struct Tile {
  int64_t first_element;  // In the tensor.
  float* blocked;
  int channels;
  int pixels;
};

void ForEachTile(const BlockedMaps& maps, int threads, absl::FunctionRef<void(const Tile&)> copy) {
  const MapShape& shape = maps.shape;
  const int64_t runs = CeilDiv(shape.pixels, kTaskPixels);
  const int64_t blocks = shape.images * shape.maps * shape.blocks();
  ParallelFor(threads, blocks * runs, [&](int64_t task, int /*thread*/) {
    const int64_t block = task / runs;
    const int64_t map = maps.first_image * shape.maps + block / shape.blocks();
    const int channel = block % shape.blocks() * kBlockChannels;
    const int first = task % runs * kTaskPixels;
    const int end = std::min(first + kTaskPixels, shape.pixels);
    for (int64_t pixel = first; pixel < end; pixel += kTilePixels) {
      copy({(map * shape.channels + channel) * shape.pixels + pixel,
            maps.data + block * shape.block_floats() + pixel * kBlockChannels,
            std::min(kBlockChannels, shape.channels - channel),
            std::min<int>(kTilePixels, end - pixel)});
    }
  });
}

}  // namespace

void CopyToBlocksOnCpu(std::span<const Piece> pieces, int input, int threads) {
  for (const auto& [item, maps] : pieces) {
    const DType dtype = item->problem->inputs[input]->dtype;
    const auto* from = static_cast<const std::byte*>(item->inputs[input]);
    ForEachTile(maps, threads, [&, plane = int64_t{maps.shape.pixels}](const Tile& tile) {
      float planes[kBlockChannels][kTilePixels];
      for (int channel = 0; channel < tile.channels; ++channel) {
        WidenRow(dtype, from + (tile.first_element + channel * plane) * SizeOf(dtype), tile.pixels,
                 planes[channel]);
      }
      for (int channel = tile.channels; channel < kBlockChannels; ++channel) {
        std::fill_n(planes[channel], tile.pixels, 0);
      }
      Transpose(planes[0], kTilePixels, kBlockChannels, tile.pixels, tile.blocked, kBlockChannels);
    });
  }
}

void CopyFromBlocksOnCpu(const Piece& piece, int output, int threads) {
  const DType dtype = piece.item->problem->outputs[output]->dtype;
  auto* to = static_cast<std::byte*>(piece.item->outputs[output]);
  const int64_t plane = piece.maps.shape.pixels;
  ForEachTile(piece.maps, threads, [&](const Tile& tile) {
    float planes[kBlockChannels][kTilePixels];
    Transpose(tile.blocked, kBlockChannels, tile.pixels, kBlockChannels, planes[0], kTilePixels);
    for (int channel = 0; channel < tile.channels; ++channel) {
      NarrowRow(dtype, planes[channel], tile.pixels,
                to + (tile.first_element + channel * plane) * SizeOf(dtype));
    }
  });
}

}  // namespace deformd::sampling

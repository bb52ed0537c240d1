#pragma once

// Many channels share a point's coordinates, but in (N,C,H,W) they lie a plane apart. So the
// blocked paths first copy the feature maps to float32 as [map][channel block][pixel][channel],
// where one pixel of a block is one cache line.

#include <cstdint>

#include "kernels/core/portable.h"

namespace deformd::sampling {

inline constexpr int kBlockChannels = 32;

// The most runs of images that one step copies and reads.
inline constexpr int kMaxPieces = 12;

// A tensor seen as (images, maps, channels, pixels).
struct MapShape {
  int64_t images = 0;
  int32_t maps = 0;  // In each image.
  int32_t channels = 0;
  int32_t pixels = 0;

  DEFORMD_PORTABLE int32_t blocks() const { return CeilDiv(channels, kBlockChannels); }
  DEFORMD_PORTABLE int64_t block_floats() const { return int64_t{pixels} * kBlockChannels; }
  DEFORMD_PORTABLE int64_t image_floats() const { return block_floats() * blocks() * maps; }
};

// The blocked copy of a run of a tensor's images. Channels past the last are zero.
struct BlockedMaps {
  MapShape shape;  // Of the run.
  int64_t first_image = 0;
  float* data = nullptr;

  DEFORMD_PORTABLE bool Holds(int64_t image) const {
    return image >= first_image && image < first_image + shape.images;
  }

  DEFORMD_PORTABLE float* Block(int64_t image, int32_t map, int32_t block) const {
    const int64_t place = (image - first_image) * shape.maps + map;
    return data + (place * shape.blocks() + block) * shape.block_floats();
  }
};

// An operator's view of a request, with some of the request's images copied.
template <typename View>
struct BlockedView {
  View view;
  BlockedMaps maps;
};

}  // namespace deformd::sampling

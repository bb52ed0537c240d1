#include "kernels/ops/sampling/blocked.cuh"
#include "kernels/ops/sampling/blocked_launch.h"

namespace deformd::sampling {
namespace {

constexpr int kThreads = 256;
constexpr int kTilePixels = 128;

using Copy = BlockedView<const void*>;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    CopyToBlocks(const __grid_constant__ FullList<Copy> copies) {
  // The odd stride spreads a pixel's channels over the banks.
  __shared__ float planes[kBlockChannels][kTilePixels + 1];
  const auto [copy, unit] = copies.Find(BlockIndex());
  const MapShape& shape = copy.maps.shape;
  const int32_t tiles = CeilDiv(shape.pixels, kTilePixels);
  const int32_t block = unit / tiles;
  const int32_t first_pixel = unit % tiles * kTilePixels;
  const int32_t first_channel = block % shape.blocks() * kBlockChannels;
  const int64_t map = copy.maps.first_image * shape.maps + block / shape.blocks();
  const int pixels = shape.pixels - first_pixel;
  const int channels = shape.channels - first_channel;

  const T* from = static_cast<const T*>(copy.view) +
                  (map * shape.channels + first_channel) * shape.pixels + first_pixel;
  constexpr int kRowsAtOnce = kThreads / kTilePixels;
  const int column = ThreadIndex() % kTilePixels;
  T values[kBlockChannels / kRowsAtOnce];
#pragma unroll
  for (int step = 0; step < kBlockChannels / kRowsAtOnce; ++step) {
    const int64_t row = step * kRowsAtOnce + ThreadIndex() / kTilePixels;
    values[step] = row < channels && column < pixels ? __ldcs(from + row * shape.pixels + column)
                                                     : static_cast<T>(0.0f);
  }
#pragma unroll
  for (int step = 0; step < kBlockChannels / kRowsAtOnce; ++step) {
    planes[step * kRowsAtOnce + ThreadIndex() / kTilePixels][column] =
        static_cast<float>(values[step]);
  }
  __syncthreads();

  const int channel = ThreadIndex() % kTeamLanes * kLaneChannels;
  float* to = copy.maps.data + block * shape.block_floats() + channel;
#pragma unroll
  for (int step = 0; step < kTilePixels; step += kThreads / kTeamLanes) {
    const int pixel = step + ThreadIndex() / kTeamLanes;
    Vector<float, kLaneChannels> line;
#pragma unroll
    for (int part = 0; part < kLaneChannels; ++part)
      line.elements[part] = planes[channel + part][pixel];
    if (pixel >= pixels) continue;
    StoreVector<Memory::kGlobal>(to + int64_t{first_pixel + pixel} * kBlockChannels, line);
  }
}

}  // namespace

cudaError_t LaunchCopyToBlocks(std::span<const Copy> copies, DType dtype, cudaStream_t stream) {
  const auto list = ListOf(copies, [](const Copy& copy) {
    const MapShape& shape = copy.maps.shape;
    return shape.images * shape.maps * shape.blocks() * CeilDiv(shape.pixels, kTilePixels);
  });
  return VisitDeviceNarrow(dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(CopyToBlocks<T>, {list.units(), kThreads}, list, stream);
  });
}

}  // namespace deformd::sampling

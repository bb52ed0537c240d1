#pragma once

#include <cstdint>

#include "kernels/ops/sampling/blocked_maps.h"
#include "kernels/ops/sampling/coordinates.h"
#include "kernels/ops/sampling/scatter.h"

namespace deformd::border {

inline constexpr int kSides = 4;
inline constexpr int32_t kMaxPoolSize = 65535;

template <typename T>
class PlaneTerms;

// One request's sizes and tensors. Those that it lacks or does not want are null.
struct View {
  int64_t images = 0;
  int64_t box_count = 0;  // In each image.
  int32_t channels = 0;   // Of each side.
  int32_t height = 0;
  int32_t width = 0;
  int32_t steps = 0;
  sampling::Denominator per_step;

  sampling::Geometry<const void> boxes;
  const void* input = nullptr;
  void* output = nullptr;
  int32_t* argmax = nullptr;

  const void* grad_output = nullptr;
  const int32_t* given_argmax = nullptr;
  void* grad_input = nullptr;
  uint64_t* fault = nullptr;

  DEFORMD_PORTABLE int32_t pixels() const { return height * width; }
  DEFORMD_PORTABLE int64_t outputs() const { return images * channels * box_count * kSides; }

  // The position of a box's first side in the output.
  DEFORMD_PORTABLE int64_t OutputAt(int64_t image, int32_t channel, int64_t box) const {
    return ((image * channels + channel) * box_count + box) * kSides;
  }

  // With no boxes there is nothing to copy.
  sampling::MapShape map_shape() const {
    return {box_count > 0 ? images : 0, kSides, channels, pixels()};
  }

  template <typename T>
  using Terms = PlaneTerms<T>;
  static constexpr int kMaxScatterThreads = 1024;
  static constexpr int kUsualAdds = 4;

  DEFORMD_PORTABLE sampling::ScatterShape scatter_shape() const {
    return {images * kSides * channels, pixels(), box_count};
  }
};

}  // namespace deformd::border

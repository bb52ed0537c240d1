#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/portable.h"

namespace deformd::conv {

// How the kernel window moves along one axis.
struct Window {
  int32_t size;
  int32_t stride;
  int32_t dilation;
  int32_t pad_before;

  // The input index that `tap` reads for `output`, before its offset.
  DEFORMD_PORTABLE int32_t Base(int32_t output, int32_t tap) const {
    return output * stride - pad_before + tap * dilation;
  }
};

// What the requests of one launch have in common.
struct Layer {
  DType dtype;
  DType offset_dtype;
  DType mask_dtype;  // The offset's when there is no mask.
  bool has_mask;
  bool has_bias;
  bool channels_last;
  bool allow_tf32;
  bool master_weights;  // Weights, biases and their gradients are float32 beside half precision.
  int32_t channels;
  int32_t out_channels;
  int32_t groups;
  int32_t offset_groups;
  Window rows;
  Window columns;

  DType weight_dtype() const { return master_weights ? DType::kFloat32 : dtype; }
  DEFORMD_PORTABLE int32_t taps() const { return rows.size * columns.size; }
  DEFORMD_PORTABLE int32_t group_channels() const { return channels / groups; }
  DEFORMD_PORTABLE int32_t group_out_channels() const { return out_channels / groups; }
  DEFORMD_PORTABLE int32_t offset_group_channels() const { return channels / offset_groups; }
};

// What differs between them.
struct Extent {
  int64_t images;
  int32_t height;
  int32_t width;
  int32_t out_height;
  int32_t out_width;

  DEFORMD_PORTABLE int32_t pixels() const { return height * width; }
  DEFORMD_PORTABLE int32_t out_pixels() const { return out_height * out_width; }
};

struct ConvShape {
  Layer layer;
  Extent extent;
};

}  // namespace deformd::conv

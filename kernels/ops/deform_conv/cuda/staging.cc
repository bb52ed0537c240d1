#include "kernels/ops/deform_conv/cuda/staging.h"

namespace deformd::conv::gpu {

const std::byte* Staging::Add(const PiecePlan& plan, const void* input) {
  const Extent& extent = plan.extent;
  const Layer& layer = params_.layer;
  const int64_t pixel_bytes = int64_t{layer.channels} * SizeOf(layer.dtype);
  const std::byte* const source = FirstImage(input, plan, extent.pixels() * pixel_bytes);
  const bool usable = layer.channels_last && pixel_bytes == params_.blocking.pixel_bytes() &&
                      reinterpret_cast<uintptr_t>(source) % (kStepBytes / kStepVectors) == 0;
  if (usable || source == nullptr) return source;
  std::byte* const staged = buffer_ + plan.staged_offset;
  if (plan.needs_staging()) {
    params_.list[params_.count++] = {source, staged, plan.images, extent.pixels()};
  }
  return staged;
}

Piece MakePiece(const LayerParams& params, const PiecePlan& plan, const PieceTensors& tensors) {
  const Layer& layer = params.layer;
  const Extent& extent = plan.extent;
  const int64_t pixels = extent.out_pixels();
  const uint32_t stride = layer.channels_last ? 1 : extent.out_pixels();
  return {
      .source = tensors.source,
      .offset =
          FirstImage(tensors.offset, plan, pixels * params.offset_channels * params.offset_bytes),
      .mask = FirstImage(tensors.mask, plan, pixels * params.mask_channels * params.mask_bytes),
      .output = FirstImage(tensors.output, plan, pixels * layer.out_channels * SizeOf(layer.dtype)),
      .extent = extent,
      .out_pixels = Divisor32(extent.out_pixels()),
      .out_width = Divisor32(extent.out_width),
      .geometry_stride = stride,
      .output_stride = stride,
      .first_position = plan.first_position,
      .positions = plan.positions,
      .first_row = plan.first_row};
}

}  // namespace deformd::conv::gpu

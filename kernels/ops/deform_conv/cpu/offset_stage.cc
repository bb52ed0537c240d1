#include "kernels/ops/deform_conv/cpu/offset_stage.h"

#include <absl/status/status_macros.h>

namespace deformd::conv::cpu {
namespace {

Layer OrdinaryLayer(const pack::PackShape& shape) {
  Layer layer = shape.conv.layer;
  layer.has_mask = false;
  layer.has_bias = shape.has_offset_bias;
  layer.out_channels = shape.offset_channels;
  layer.groups = layer.offset_groups = 1;
  return layer;
}

}  // namespace

OffsetLayer::OffsetLayer(const pack::PackShape& shape, const Blocking& deformable)
    : blocking(OrdinaryLayer(shape), deformable.run_channels),
      offsets(int64_t{2} * deformable.layer.offset_groups * deformable.layer.taps()),
      mask_scale(shape.mask_scale),
      has_own_input(shape.has_offset_input) {}

template <typename Real>
OffsetStage<Real>::OffsetStage(const OffsetLayer& layer, TileKernel<Real> kernel)
    : layer_(layer),
      kernel_(std::move(kernel)),
      stride_(PaddedStride(kernel_.pixels())),
      derived_bytes_(RoundUp(layer.blocking.layer.out_channels * stride_ * int64_t{sizeof(Real)},
                             kBufferAlignment)) {}

template <typename Real>
absl::StatusOr<OffsetStage<Real>> OffsetStage<Real>::Create(const OffsetLayer& layer, int pixels,
                                                            int threads) {
  ABSL_ASSIGN_OR_RETURN(TileKernel<Real> kernel,
                        TileKernel<Real>::Create(layer.blocking, pixels, threads));
  return OffsetStage(layer, std::move(kernel));
}

template <typename Real>
absl::Status OffsetStage<Real>::Derive(const Real* staged, const Real* packed, Worker worker,
                                       TilePoints& points) const {
  auto* derived = reinterpret_cast<Real*>(worker.workspace + derived_at());
  ABSL_RETURN_IF_ERROR(kernel_.Run({.points = {points.extent, points.pixels},
                                    .staged = staged,
                                    .output = TargetOf(derived, 1, stride_),
                                    .panels = {0, layer_.blocking.panels()}},
                                   packed, worker));
  Real* logits = derived + layer_.offsets * stride_;
  ScaledSigmoid(logits, (layer_.blocking.layer.out_channels - layer_.offsets) * stride_,
                static_cast<Real>(layer_.mask_scale));
  points.offset = SourceOf(derived, 1, stride_);
  points.mask = SourceOf(logits, 1, stride_);
  return absl::OkStatus();
}

template class OffsetStage<float>;
template class OffsetStage<double>;

}  // namespace deformd::conv::cpu

#include "kernels/ops/deform_conv/cuda/paths.h"

#include "kernels/ops/deform_conv/cuda/backward/backward_kernel.h"
#include "kernels/ops/deform_conv/cuda/forward_kernel.h"
#include "kernels/ops/deform_conv/cuda/pack_layer.h"
#include "kernels/ops/deform_conv/validate.h"

namespace deformd::conv::gpu {
namespace {

using MadeKernel = absl::StatusOr<std::unique_ptr<Kernel>>;

template <const Method& kMethod>
Path Forward() {
  return {kMethod.name, DeviceKind::kCuda,
          [](const Problem& problem, const Target& target) -> MadeKernel {
            return MakeForwardKernel(kMethod.recipe(ShapeOf(problem), Role::kDeformable, target),
                                     target);
          },
          [](const Problem& problem, const Target& target) {
            return kMethod.fit(ShapeOf(problem).layer, target);
          }};
}

template <const Method& kMethod, Operand (*kOperand)(const Layer&)>
Path Backward() {
  return {kMethod.name, DeviceKind::kCuda,
          [](const Problem& problem, const Target& target) -> MadeKernel {
            return MakeBackwardKernel(problem, kOperand(backward::ShapeOf(problem).layer), target);
          },
          [](const Problem& problem, const Target& target) {
            return kMethod.fit(backward::ShapeOf(problem).layer, target);
          }};
}

Recipe PredictorRecipe(const Method& method, const pack::PackShape& shape, const Blocking& blocking,
                       const Target& target) {
  ConvShape conv = shape.conv;
  Layer& layer = conv.layer;
  layer.out_channels = shape.offset_channels;
  layer.has_bias = shape.has_offset_bias;
  layer.has_mask = layer.allow_tf32 = false;
  layer.groups = 1;
  // The same cells give the same staged input, which both halves can then read.
  layer.offset_groups = layer.channels / blocking.cell_channels;
  // An offset's error is multiplied by the input's slope, and split operands leave it too large.
  const Method& exact = layer.dtype == DType::kFloat32 ? kPlainColumns : method;
  return exact.recipe(conv, Role::kPredictor, target);
}

template <const Method& kMethod>
Path Pack() {
  return {kMethod.name, DeviceKind::kCuda,
          [](const Problem& problem, const Target& target) -> MadeKernel {
            const pack::PackShape shape = pack::ShapeOf(problem);
            Recipe deformable = kMethod.recipe(shape.conv, Role::kDeformable, target);
            Recipe predictor = PredictorRecipe(kMethod, shape, deformable.params.blocking, target);
            return MakePackKernel(shape, std::move(predictor), std::move(deformable), target);
          },
          [](const Problem& problem, const Target& target) {
            return kMethod.fit(pack::ShapeOf(problem).conv.layer, target);
          }};
}

}  // namespace

std::vector<Path> ForwardPaths() {
  return {Forward<kWgmma>(), Forward<kMma>(), Forward<kColumns>(), Forward<kPlainColumns>()};
}

std::vector<Path> BackwardPaths() {
  return {Backward<kColumns, TensorCoreOperand>(), Backward<kPlainColumns, PlainOperand>()};
}

std::vector<Path> PackPaths() {
  return {Pack<kWgmma>(), Pack<kMma>(), Pack<kColumns>(), Pack<kPlainColumns>()};
}

}  // namespace deformd::conv::gpu

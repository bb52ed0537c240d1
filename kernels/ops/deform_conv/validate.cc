#include "kernels/ops/deform_conv/validate.h"

#include <format>

#include "kernels/core/error.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/deform_conv/layer_checks.h"

namespace deformd::conv {
namespace {

// The tensors that the forward and the backward pass both take.
struct Operands {
  const TensorSpec& input;
  const TensorSpec& offset;
  const TensorSpec& weight;
  const std::optional<TensorSpec>& mask;
};

// `Position` is either operator's enum of inputs.
template <typename Position>
Operands OperandsOf(const Arguments& arguments) {
  const auto& inputs = arguments.inputs;
  return {*inputs[Position::kInput], *inputs[Position::kOffset], *inputs[Position::kWeight],
          inputs[Position::kMask]};
}

ConvShape DeformableShape(const Arguments& arguments, const Operands& operands) {
  ConvShape shape = ConvolutionShape(arguments, operands.input, operands.weight);
  Layer& layer = shape.layer;
  layer.has_mask = operands.mask.has_value();
  layer.offset_dtype = operands.offset.dtype;
  layer.mask_dtype = operands.mask ? operands.mask->dtype : layer.offset_dtype;
  layer.offset_groups =
      static_cast<int32_t>(ChannelsOf(operands.offset, layer.channels_last) / 2 / layer.taps());
  return shape;
}

absl::Status CheckOperands(const Arguments& arguments, const Operands& operands) {
  const auto& [input, offset, weight, mask] = operands;
  ABSL_RETURN_IF_ERROR(CheckConvolution(arguments, input, weight));
  const ConvShape shape = ConvolutionShape(arguments, input, weight);
  const bool last = shape.layer.channels_last;
  ABSL_RETURN_IF_ERROR(CheckGeometryDType("offset", offset, input.dtype));
  ABSL_RETURN_IF_ERROR(CheckRank("offset", offset, 4, last ? "(N,Ho,Wo,2DK)" : "(N,2DK,Ho,Wo)"));
  const int64_t channels = ChannelsOf(offset, last);
  ABSL_RETURN_IF_ERROR(CheckOffsetGroups("offset", channels, 2, shape.layer));
  ABSL_RETURN_IF_ERROR(CheckShape("offset", offset, OutputShape(shape, channels),
                                  "a row and a column offset for each tap of each output pixel"));
  if (!mask) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckGeometryDType("mask", *mask, input.dtype));
  return CheckShape("mask", *mask, OutputShape(shape, channels / 2),
                    "one factor for each pair of offsets");
}

TensorSpec OutputOf(const ConvShape& shape) {
  return {shape.layer.dtype, OutputShape(shape, shape.layer.out_channels)};
}

}  // namespace

absl::StatusOr<OutputSpecs> InferOutputs(const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckOperands(arguments, OperandsOf<Input>(arguments)));
  ABSL_RETURN_IF_ERROR(CheckBias("bias", arguments.inputs[kBias], *arguments.inputs[kWeight]));
  return OutputSpecs{OutputOf(ShapeOf(arguments))};
}

ConvShape ShapeOf(const Arguments& arguments) {
  ConvShape shape = DeformableShape(arguments, OperandsOf<Input>(arguments));
  shape.layer.has_bias = arguments.inputs[kBias].has_value();
  return shape;
}

std::string KeyOf(const Layer& layer) {
  const auto window = [](const Window& axis) {
    return absl::StrCat("k", axis.size, "s", axis.stride, "d", axis.dilation, "p", axis.pad_before);
  };
  return absl::StrCat(layer.dtype, ",", layer.offset_dtype, ",",
                      layer.has_mask ? NameOf(layer.mask_dtype) : "", layer.has_bias ? ",bias" : "",
                      layer.channels_last ? ",nhwc" : "", layer.allow_tf32 ? ",tf32" : "",
                      layer.master_weights ? ",master" : "", ",", layer.channels, ">",
                      layer.out_channels, "g", layer.groups, "d", layer.offset_groups, ",",
                      window(layer.rows), ",", window(layer.columns));
}

namespace backward {

absl::StatusOr<OutputSpecs> InferOutputs(const Arguments& arguments) {
  const Operands operands = OperandsOf<Input>(arguments);
  ABSL_RETURN_IF_ERROR(CheckOperands(arguments, operands));
  const TensorSpec output = OutputOf(ShapeOf(arguments));
  const TensorSpec& grad_output = *arguments.inputs[kGradOutput];
  ABSL_RETURN_IF_ERROR(CheckDType("grad_output", grad_output, output.dtype));
  ABSL_RETURN_IF_ERROR(
      CheckShape("grad_output", grad_output, output.shape, "that of the forward pass's output"));
  const TensorSpec bias{operands.weight.dtype, {operands.weight.shape[0]}};
  return OutputSpecs{operands.input, operands.offset, operands.weight, bias, operands.mask};
}

ConvShape ShapeOf(const Arguments& arguments) {
  return DeformableShape(arguments, OperandsOf<Input>(arguments));
}

bool BoundarySlope(const Arguments& arguments) { return arguments.attribute<bool>(kBoundarySlope); }

}  // namespace backward

namespace pack {
namespace {

// Two offsets, and a mask if there is one.
int ChannelsPerTap(const Arguments& arguments) {
  return arguments.attribute<bool>(kModulated) ? 3 : 2;
}

absl::Status CheckOffsetWeight(const Arguments& arguments, const Layer& layer) {
  const TensorSpec& weight = *arguments.inputs[kOffsetWeight];
  ABSL_RETURN_IF_ERROR(CheckDType("offset_weight", weight, layer.weight_dtype()));
  ABSL_RETURN_IF_ERROR(CheckRank("offset_weight", weight, 4, "(Ca,C,kh,kw)"));
  const int64_t filters = weight.shape[0];
  ABSL_RETURN_IF_ERROR(CheckShape("offset_weight", weight,
                                  {filters, layer.channels, layer.rows.size, layer.columns.size},
                                  "all the channels of 'input', and the taps of 'weight'"));
  if (filters > kMaxChannels) {
    return InvalidArgument("input 'offset_weight' has ", filters,
                           " channels, expected at most 2^24");
  }
  return CheckOffsetGroups("offset_weight", filters, ChannelsPerTap(arguments), layer);
}

}  // namespace

absl::StatusOr<OutputSpecs> InferOutputs(const Arguments& arguments) {
  const auto& inputs = arguments.inputs;
  const TensorSpec& input = *inputs[kInput];
  ABSL_RETURN_IF_ERROR(CheckConvolution(arguments, input, *inputs[kWeight]));
  const ConvShape shape = ConvolutionShape(arguments, input, *inputs[kWeight]);
  ABSL_RETURN_IF_ERROR(CheckBias("bias", inputs[kBias], *inputs[kWeight]));
  ABSL_RETURN_IF_ERROR(CheckOffsetWeight(arguments, shape.layer));
  ABSL_RETURN_IF_ERROR(CheckBias("offset_bias", inputs[kOffsetBias], *inputs[kOffsetWeight]));
  if (const auto& guide = inputs[kOffsetInput]) {
    ABSL_RETURN_IF_ERROR(CheckDType("offset_input", *guide, input.dtype));
    ABSL_RETURN_IF_ERROR(CheckShape("offset_input", *guide, input.shape, "that of 'input'"));
  }
  return OutputSpecs{OutputOf(shape)};
}

PackShape ShapeOf(const Arguments& arguments) {
  const auto& inputs = arguments.inputs;
  PackShape shape{.conv = ConvolutionShape(arguments, *inputs[kInput], *inputs[kWeight]),
                  .offset_channels = static_cast<int32_t>(inputs[kOffsetWeight]->shape[0]),
                  .has_offset_bias = inputs[kOffsetBias].has_value(),
                  .has_offset_input = inputs[kOffsetInput].has_value(),
                  .mask_scale = arguments.attribute<double>(kMaskScale)};
  Layer& layer = shape.conv.layer;
  layer.has_mask = arguments.attribute<bool>(kModulated);
  layer.has_bias = inputs[kBias].has_value();
  layer.offset_dtype = layer.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  layer.mask_dtype = layer.offset_dtype;
  layer.offset_groups = shape.offset_channels / ChannelsPerTap(arguments) / layer.taps();
  return shape;
}

std::string KeyOf(const PackShape& shape) {
  return std::format("{}{}{},x{}", conv::KeyOf(shape.conv.layer),
                     shape.has_offset_bias ? ",offset_bias" : "",
                     shape.has_offset_input ? ",offset_input" : "", shape.mask_scale);
}

}  // namespace pack
}  // namespace deformd::conv

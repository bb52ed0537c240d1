#include "kernels/ops/deform_conv/validate.h"

#include <array>

#include "kernels/core/bilinear.h"
#include "kernels/core/error.h"
#include "kernels/ops/checks.h"

namespace deformd::conv {
namespace {

// These keep pixel indices, and channel indices after padding, within 32 bits.
constexpr int64_t kMaxPlanePixels = (int64_t{1} << 31) - (1 << 20);
constexpr int64_t kMaxChannels = int64_t{1} << 24;
constexpr int64_t kMaxChannelTaps = int64_t{1} << 24;

using Pair = std::array<int64_t, 2>;

// A feature map's sizes, whichever its layout.
struct Map {
  int64_t images;
  int64_t channels;
  Pair plane;
};

Map MapOf(const Shape& shape, bool channels_last) {
  if (channels_last) return {shape[0], shape[3], {shape[1], shape[2]}};
  return {shape[0], shape[1], {shape[2], shape[3]}};
}

Shape ShapeFor(const Map& map, bool channels_last) {
  if (channels_last) return {map.images, map.plane[0], map.plane[1], map.channels};
  return {map.images, map.channels, map.plane[0], map.plane[1]};
}

Map OutputMap(const ConvShape& shape, int64_t channels) {
  return {shape.extent.images, channels, {shape.extent.out_height, shape.extent.out_width}};
}

absl::Status CheckTypesAndRanks(const Arguments& arguments, bool channels_last) {
  const TensorSpec& input = *arguments.inputs[kInput];
  ABSL_RETURN_IF_ERROR(CheckFloating("input", input));
  ABSL_RETURN_IF_ERROR(CheckRank("input", input, 4, channels_last ? "(N,H,W,C)" : "(N,C,H,W)"));
  const TensorSpec& weight = *arguments.inputs[kWeight];
  ABSL_RETURN_IF_ERROR(CheckDType("weight", weight, input.dtype));
  ABSL_RETURN_IF_ERROR(CheckRank("weight", weight, 4, "(Co,C/G,kh,kw)"));
  const TensorSpec& offset = *arguments.inputs[kOffset];
  ABSL_RETURN_IF_ERROR(CheckGeometryDType("offset", offset, input.dtype));
  ABSL_RETURN_IF_ERROR(
      CheckRank("offset", offset, 4, channels_last ? "(N,Ho,Wo,2DK)" : "(N,2DK,Ho,Wo)"));
  if (const auto& mask = arguments.inputs[kMask]) {
    ABSL_RETURN_IF_ERROR(CheckGeometryDType("mask", *mask, input.dtype));
  }
  if (const auto& bias = arguments.inputs[kBias]) {
    ABSL_RETURN_IF_ERROR(CheckDType("bias", *bias, input.dtype));
    ABSL_RETURN_IF_ERROR(CheckShape("bias", *bias, {weight.shape[0]}, "(Co)"));
  }
  return absl::OkStatus();
}

absl::Status ReadChannels(int64_t channels, const Shape& weight, int64_t offset_channels,
                          Layer& layer) {
  const std::string bad_weight = absl::StrCat("input 'weight' has shape ", ShapeText(weight));
  if (std::ranges::count(weight, 0) > 0) {
    return InvalidArgument(bad_weight, ", expected no empty axis");
  }
  if (channels == 0 || channels % weight[1] != 0) {
    return InvalidArgument(bad_weight, ", expected (Co,C/G,kh,kw) with C/G dividing the ", channels,
                           " channels of 'input'");
  }
  const int64_t groups = channels / weight[1];
  if (weight[0] % groups != 0) {
    return InvalidArgument(bad_weight, ", expected Co to be a multiple of its ", groups, " groups");
  }
  const int64_t taps = weight[2] * weight[3];
  if (weight[0] > kMaxChannels || taps > kMaxChannelTaps / channels) {
    return InvalidArgument(bad_weight, " for ", channels,
                           " channels, expected Co and C*kh*kw to be at most 2^24");
  }
  const int64_t offset_groups = offset_channels / (2 * taps);
  if (offset_groups == 0 || offset_channels % (2 * taps) != 0 || channels % offset_groups != 0) {
    return InvalidArgument("input 'offset' has ", offset_channels, " channels, expected ", 2 * taps,
                           " (two for each tap) times a number of offset groups that divides the ",
                           channels, " channels of 'input'");
  }
  layer.channels = static_cast<int32_t>(channels);
  layer.out_channels = static_cast<int32_t>(weight[0]);
  layer.groups = static_cast<int32_t>(groups);
  layer.offset_groups = static_cast<int32_t>(offset_groups);
  return absl::OkStatus();
}

// {{top, left}, {bottom, right}}
absl::StatusOr<std::array<Pair, 2>> ReadPadding(const Ints& values) {
  if (values.size() != 1 && values.size() != 2 && values.size() != 4) {
    return InvalidArgument("attribute 'padding' has ", values.size(),
                           " values, expected one, height and width, or top, left, bottom, right");
  }
  for (int64_t value : values) {
    ABSL_RETURN_IF_ERROR(CheckAttributeRange("padding", value, {0, kMaxAxisSize}));
  }
  const auto at = [&](size_t index) { return values[index % values.size()]; };
  return std::array{Pair{at(0), at(1)}, Pair{at(2), at(3)}};
}

absl::Status ReadPlanes(const Arguments& arguments, const Pair& plane, ConvShape& shape) {
  constexpr Range kPositive{1, kMaxAxisSize};
  ABSL_ASSIGN_OR_RETURN(const Pair stride,
                        AxisPair("stride", arguments.attribute<Ints>(kStride), kPositive));
  ABSL_ASSIGN_OR_RETURN(const Pair dilation,
                        AxisPair("dilation", arguments.attribute<Ints>(kDilation), kPositive));
  ABSL_ASSIGN_OR_RETURN(const auto padding, ReadPadding(arguments.attribute<Ints>(kPadding)));

  Pair out_plane{};
  for (int axis : {0, 1}) {
    const int64_t size = arguments.inputs[kWeight]->shape[2 + axis];
    const int64_t padded = plane[axis] + padding[0][axis] + padding[1][axis];
    const int64_t reach = dilation[axis] * (size - 1) + 1;
    if (padded < reach || padded > kMaxAxisSize) {
      return InvalidArgument("input 'input' has ", axis == 0 ? "height " : "width ", padded,
                             " with its padding, expected from ", reach,
                             " (the dilated kernel) to 2^29");
    }
    out_plane[axis] = (padded - reach) / stride[axis] + 1;
    Window& window = axis == 0 ? shape.layer.rows : shape.layer.columns;
    window = {static_cast<int32_t>(size), static_cast<int32_t>(stride[axis]),
              static_cast<int32_t>(dilation[axis]), static_cast<int32_t>(padding[0][axis])};
  }
  const int64_t pixels = std::max(plane[0] * plane[1], out_plane[0] * out_plane[1]);
  if (pixels > kMaxPlanePixels) {
    return InvalidArgument("input 'input' or the output has ", pixels,
                           " pixels in one image, expected at most ", kMaxPlanePixels);
  }
  shape.extent.height = static_cast<int32_t>(plane[0]);
  shape.extent.width = static_cast<int32_t>(plane[1]);
  shape.extent.out_height = static_cast<int32_t>(out_plane[0]);
  shape.extent.out_width = static_cast<int32_t>(out_plane[1]);
  return absl::OkStatus();
}

absl::Status CheckGeometryShapes(const Arguments& arguments, const ConvShape& shape) {
  const bool last = shape.layer.channels_last;
  const int64_t points = int64_t{shape.layer.offset_groups} * shape.layer.taps();
  ABSL_RETURN_IF_ERROR(CheckShape("offset", *arguments.inputs[kOffset],
                                  ShapeFor(OutputMap(shape, 2 * points), last),
                                  "a row and a column offset for each tap of each output pixel"));
  if (!shape.layer.has_mask) return absl::OkStatus();
  return CheckShape("mask", *arguments.inputs[kMask], ShapeFor(OutputMap(shape, points), last),
                    "one factor for each pair of offsets");
}

absl::StatusOr<ConvShape> ReadShape(const Arguments& arguments) {
  const auto& inputs = arguments.inputs;
  ConvShape shape{};
  Layer& layer = shape.layer;
  layer.channels_last = arguments.attribute<std::string>(kLayout) == "nhwc";
  ABSL_RETURN_IF_ERROR(CheckTypesAndRanks(arguments, layer.channels_last));
  layer.dtype = inputs[kInput]->dtype;
  layer.has_mask = inputs[kMask].has_value();
  layer.has_bias = inputs[kBias].has_value();
  layer.offset_dtype = inputs[kOffset]->dtype;
  layer.mask_dtype = inputs[layer.has_mask ? kMask : kOffset]->dtype;
  layer.allow_tf32 =
      layer.dtype == DType::kFloat32 && arguments.attribute<std::string>(kPrecision) == "tf32";

  const Map input = MapOf(inputs[kInput]->shape, layer.channels_last);
  const Map offset = MapOf(inputs[kOffset]->shape, layer.channels_last);
  shape.extent.images = input.images;
  ABSL_RETURN_IF_ERROR(
      ReadChannels(input.channels, inputs[kWeight]->shape, offset.channels, layer));
  ABSL_RETURN_IF_ERROR(ReadPlanes(arguments, input.plane, shape));
  ABSL_RETURN_IF_ERROR(CheckGeometryShapes(arguments, shape));
  return shape;
}

}  // namespace

absl::StatusOr<OutputSpecs> InferOutputs(const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const ConvShape shape, ReadShape(arguments));
  const Layer& layer = shape.layer;
  return OutputSpecs{
      TensorSpec{layer.dtype, ShapeFor(OutputMap(shape, layer.out_channels), layer.channels_last)}};
}

ConvShape ShapeOf(const Arguments& arguments) { return ReadShape(arguments).value(); }

std::string KeyOf(const Layer& layer) {
  const auto window = [](const Window& axis) {
    return absl::StrCat("k", axis.size, "s", axis.stride, "d", axis.dilation, "p", axis.pad_before);
  };
  return absl::StrCat(layer.dtype, ",", layer.offset_dtype, ",",
                      layer.has_mask ? NameOf(layer.mask_dtype) : "", layer.has_bias ? ",bias" : "",
                      layer.channels_last ? ",nhwc" : "", layer.allow_tf32 ? ",tf32" : "", ",",
                      layer.channels, ">", layer.out_channels, "g", layer.groups, "d",
                      layer.offset_groups, ",", window(layer.rows), ",", window(layer.columns));
}

}  // namespace deformd::conv

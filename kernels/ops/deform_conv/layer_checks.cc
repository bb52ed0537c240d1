#include "kernels/ops/deform_conv/layer_checks.h"

#include <algorithm>

#include "kernels/core/bilinear.h"
#include "kernels/core/error.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/deform_conv/validate.h"

namespace deformd::conv {
namespace {

// These keep indices of pixels, and of a channel's taps, within 32 bits.
constexpr int64_t kMaxPlanePixels = (int64_t{1} << 31) - (1 << 20);
constexpr int64_t kMaxChannelTaps = int64_t{1} << 24;

// The height or the width, before it is known to fit in 32 bits.
struct Axis {
  int64_t size;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t pad_before;
  int64_t pad_after;

  int64_t padded() const { return size + pad_before + pad_after; }
  int64_t reach() const { return dilation * (taps - 1) + 1; }
  int64_t out_size() const { return (padded() - reach()) / stride + 1; }

  Window window() const {
    return {static_cast<int32_t>(taps), static_cast<int32_t>(stride),
            static_cast<int32_t>(dilation), static_cast<int32_t>(pad_before)};
  }
};

// `axis` is 0 for the height and 1 for the width.
Axis AxisOf(const Arguments& arguments, const TensorSpec& input, const TensorSpec& weight,
            int axis) {
  const auto at = [&](Attribute which, size_t index) {
    const Ints& values = arguments.attribute<Ints>(which);
    return values[index % values.size()];
  };
  return {.size = input.shape[axis + (ChannelsLast(arguments) ? 1 : 2)],
          .taps = weight.shape[2 + axis],
          .stride = at(kStride, axis),
          .dilation = at(kDilation, axis),
          .pad_before = at(kPadding, axis),
          .pad_after = at(kPadding, 2 + axis)};
}

bool HasMasterWeights(const Arguments& arguments, const TensorSpec& input) {
  return IsHalfPrecision(input.dtype) && arguments.attribute<bool>(kMasterWeights);
}

absl::Status CheckChannels(int64_t channels, const Shape& weight) {
  const auto refuse = [&](const auto&... expected) {
    return InvalidArgument("input 'weight' has shape ", ShapeText(weight), expected...);
  };
  if (std::ranges::count(weight, 0) > 0) return refuse(", expected no empty axis");
  if (channels == 0 || channels % weight[1] != 0) {
    return refuse(", expected (Co,C/G,kh,kw) with C/G dividing the ", channels,
                  " channels of 'input'");
  }
  if (const int64_t groups = channels / weight[1]; weight[0] % groups != 0) {
    return refuse(", expected Co to be a multiple of its ", groups, " groups");
  }
  if (weight[0] > kMaxChannels || weight[2] * weight[3] > kMaxChannelTaps / channels) {
    return refuse(" for ", channels, " channels, expected Co and C*kh*kw to be at most 2^24");
  }
  return absl::OkStatus();
}

absl::Status CheckAttributes(const Arguments& arguments) {
  constexpr Range kPositive{1, kMaxAxisSize};
  ABSL_RETURN_IF_ERROR(AxisPair("stride", arguments.attribute<Ints>(kStride), kPositive).status());
  ABSL_RETURN_IF_ERROR(
      AxisPair("dilation", arguments.attribute<Ints>(kDilation), kPositive).status());
  const Ints& padding = arguments.attribute<Ints>(kPadding);
  if (padding.size() != 1 && padding.size() != 2 && padding.size() != 4) {
    return InvalidArgument("attribute 'padding' has ", padding.size(),
                           " values, expected one, height and width, or top, left, bottom, right");
  }
  for (int64_t value : padding) {
    ABSL_RETURN_IF_ERROR(CheckAttributeRange("padding", value, {0, kMaxAxisSize}));
  }
  return absl::OkStatus();
}

absl::Status CheckPlane(const Axis& rows, const Axis& columns) {
  for (const Axis* axis : {&rows, &columns}) {
    if (axis->padded() < axis->reach() || axis->padded() > kMaxAxisSize) {
      return InvalidArgument("input 'input' has ", axis == &rows ? "height " : "width ",
                             axis->padded(), " with its padding, expected from ", axis->reach(),
                             " (the dilated kernel) to 2^29");
    }
  }
  const int64_t pixels = std::max(rows.size * columns.size, rows.out_size() * columns.out_size());
  if (pixels <= kMaxPlanePixels) return absl::OkStatus();
  return InvalidArgument("input 'input' or the output has ", pixels,
                         " pixels in one image, expected at most ", kMaxPlanePixels);
}

}  // namespace

bool ChannelsLast(const Arguments& arguments) {
  return arguments.attribute<std::string>(kLayout) == "nhwc";
}

int64_t ChannelsOf(const TensorSpec& map, bool channels_last) {
  return map.shape[channels_last ? 3 : 1];
}

Shape OutputShape(const ConvShape& shape, int64_t channels) {
  const Extent& extent = shape.extent;
  if (shape.layer.channels_last) {
    return {extent.images, extent.out_height, extent.out_width, channels};
  }
  return {extent.images, channels, extent.out_height, extent.out_width};
}

absl::Status CheckConvolution(const Arguments& arguments, const TensorSpec& input,
                              const TensorSpec& weight) {
  const bool channels_last = ChannelsLast(arguments);
  ABSL_RETURN_IF_ERROR(CheckFloating("input", input));
  ABSL_RETURN_IF_ERROR(CheckRank("input", input, 4, channels_last ? "(N,H,W,C)" : "(N,C,H,W)"));
  ABSL_RETURN_IF_ERROR(CheckDType(
      "weight", weight, HasMasterWeights(arguments, input) ? DType::kFloat32 : input.dtype));
  ABSL_RETURN_IF_ERROR(CheckRank("weight", weight, 4, "(Co,C/G,kh,kw)"));
  ABSL_RETURN_IF_ERROR(CheckChannels(ChannelsOf(input, channels_last), weight.shape));
  ABSL_RETURN_IF_ERROR(CheckAttributes(arguments));
  return CheckPlane(AxisOf(arguments, input, weight, 0), AxisOf(arguments, input, weight, 1));
}

ConvShape ConvolutionShape(const Arguments& arguments, const TensorSpec& input,
                           const TensorSpec& weight) {
  const Axis rows = AxisOf(arguments, input, weight, 0);
  const Axis columns = AxisOf(arguments, input, weight, 1);
  Layer layer{};
  layer.dtype = input.dtype;
  layer.channels_last = ChannelsLast(arguments);
  layer.allow_tf32 =
      input.dtype == DType::kFloat32 && arguments.attribute<std::string>(kPrecision) == "tf32";
  layer.master_weights = HasMasterWeights(arguments, input);
  layer.channels = static_cast<int32_t>(ChannelsOf(input, layer.channels_last));
  layer.out_channels = static_cast<int32_t>(weight.shape[0]);
  layer.groups = static_cast<int32_t>(layer.channels / weight.shape[1]);
  layer.rows = rows.window();
  layer.columns = columns.window();
  return {layer,
          {input.shape[0], static_cast<int32_t>(rows.size), static_cast<int32_t>(columns.size),
           static_cast<int32_t>(rows.out_size()), static_cast<int32_t>(columns.out_size())}};
}

absl::Status CheckBias(std::string_view name, const std::optional<TensorSpec>& bias,
                       const TensorSpec& weight) {
  if (!bias) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckDType(name, *bias, weight.dtype));
  return CheckShape(name, *bias, {weight.shape[0]}, "one value for each filter");
}

absl::Status CheckOffsetGroups(std::string_view name, int64_t channels, int per_tap,
                               const Layer& layer) {
  const int64_t per_group = int64_t{per_tap} * layer.taps();
  if (channels > 0 && channels % per_group == 0 && layer.channels % (channels / per_group) == 0) {
    return absl::OkStatus();
  }
  return InvalidArgument("input '", name, "' has ", channels, " channels, expected ", per_group,
                         " (", per_tap, " for each tap) times a number of offset groups that ",
                         "divides the ", layer.channels, " channels of 'input'");
}

}  // namespace deformd::conv

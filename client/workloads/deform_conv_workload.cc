#include <array>
#include <cmath>

#include "client/workloads/generators.h"
#include "kernels/core/error.h"
#include "kernels/core/host_types.h"

namespace deformd {
namespace {

using nlohmann::json;

constexpr double kHugeSigma = 1e4;  // Off any map, and within float16's range.

struct ConvRow {
  ConvRow(const json& row, const WorkloadOptions& options)
      : dtype(*options.dtype),
        channels_last(options.channels_last),
        input(row.at("input")),
        out_channels(row.at("out_channels").get<int32_t>()),
        kernel(row.at("kernel").get<int16_t>()),
        stride(row.value("stride", 1)),
        pad(row.value("pad", 0)),
        dilation(row.value("dilation", 1)),
        groups(row.value("groups", 1)),
        points(row.value("offset_groups", 1) * kernel * kernel),
        mask(row.value("mask", true)),
        offsets(row.value("offsets", "normal")),
        offset_sigma(row.value("offset_sigma", 2.0)) {
    if (offsets == "zero") offset_sigma = 0;
    if (offsets == "huge") offset_sigma = kHugeSigma;
  }

  // Whether each offset follows from the place of its point.
  bool aimed() const { return offsets == "scattered" || offsets == "one-pixel"; }

  // `axis` is 0 for the height and 1 for the width.
  int64_t OutSize(int axis) const {
    return (input[2 + axis] + 2 * pad - dilation * (kernel - 1) - 1) / stride + 1;
  }

  TensorSpec Map(int64_t depth, int64_t rows, int64_t columns) const {
    return {dtype, channels_last ? Shape{input[0], rows, columns, depth}
                                 : Shape{input[0], depth, rows, columns}};
  }
  TensorSpec Input() const { return Map(input[1], input[2], input[3]); }
  TensorSpec OutputMap(int64_t depth) const { return Map(depth, OutSize(0), OutSize(1)); }
  TensorSpec Weight() const { return {dtype, {out_channels, input[1] / groups, kernel, kernel}}; }

  absl::Status Validate() const {
    if (std::min({kernel, stride, groups}) < 1) {
      return InvalidArgument("'kernel', 'stride' and 'groups' must be at least 1");
    }
    if (std::ranges::count(kOffsetPatterns, offsets) == 0) {
      return InvalidArgument("'offsets' is ", Quote(offsets), ", which is no pattern");
    }
    ABSL_RETURN_IF_ERROR(WithContext("input", Input().Validate()));
    ABSL_RETURN_IF_ERROR(WithContext("offset", OutputMap(2 * points).Validate()));
    ABSL_RETURN_IF_ERROR(WithContext("output", OutputMap(out_channels).Validate()));
    return WithContext("weight", Weight().Validate());
  }

  DType dtype;
  bool channels_last;
  std::array<int64_t, 4> input;
  int64_t out_channels;
  int64_t kernel;
  int64_t stride;
  int64_t pad;
  int64_t dilation;
  int64_t groups;
  int64_t points;
  bool mask;
  std::string offsets;
  double offset_sigma;
};

// Filters that turn normal features into outputs of deviation `sigma`.
HostTensor Filters(const TensorSpec& spec, double sigma, RandomTensors& random) {
  return random.Normal(spec, sigma / std::sqrt(spec.shape[1] * spec.shape[2] * spec.shape[3]));
}

// Offsets that take each point to the middle of the map, or to anywhere on it.
HostTensor AimedOffsets(const ConvRow& conv, RandomTensors& random) {
  HostTensor tensor(conv.OutputMap(2 * conv.points));
  const int64_t depth = 2 * conv.points;
  const int64_t width = conv.OutSize(1);
  const int64_t pixels = conv.OutSize(0) * width;
  const bool scattered = conv.offsets == "scattered";
  const auto offset_at = [&](int64_t index) {
    const int64_t channel = (conv.channels_last ? index : index / pixels) % depth;
    const int64_t pixel = (conv.channels_last ? index / depth : index) % pixels;
    const bool is_row = channel % 2 == 0;
    const int64_t tap = (is_row ? channel / 2 / conv.kernel : channel / 2) % conv.kernel;
    const int64_t base =
        (is_row ? pixel / width : pixel % width) * conv.stride - conv.pad + tap * conv.dilation;
    const int64_t size = conv.input[is_row ? 2 : 3];
    return (scattered ? random.Real(0, size) : std::floor(size / 2.0) + 0.5) - base;
  };
  VisitDType(conv.dtype, [&]<typename T>(std::type_identity<T>) {
    auto* values = reinterpret_cast<T*>(tensor.bytes().data());
    for (int64_t index = 0; index < tensor.spec().elements(); ++index) {
      values[index] = hwy::ConvertScalarTo<T>(offset_at(index));
    }
  });
  return tensor;
}

// The attributes, weight, bias and input.
HostRequest LayerRequest(const ConvRow& conv, RandomTensors& random) {
  HostRequest request{.op = "deform_conv2d"};
  request.attributes = {{"stride", conv.stride},
                        {"padding", conv.pad},
                        {"dilation", conv.dilation},
                        {"layout", conv.channels_last ? "nhwc" : "nchw"}};
  request.inputs["weight"] = Filters(conv.Weight(), 1, random);
  request.inputs["bias"] = random.Normal({conv.dtype, {conv.out_channels}});
  request.inputs["input"] = random.Normal(conv.Input());
  return request;
}

}  // namespace

absl::StatusOr<HostRequest> DeformConvRequest(const json& row, const WorkloadOptions& options,
                                              RandomTensors& random) {
  const ConvRow conv(row, options);
  ABSL_RETURN_IF_ERROR(conv.Validate());
  HostRequest request = LayerRequest(conv, random);
  request.inputs["offset"] =
      conv.aimed() ? AimedOffsets(conv, random)
                   : random.Normal(conv.OutputMap(2 * conv.points), conv.offset_sigma);
  if (conv.mask) request.inputs["mask"] = random.Uniform(conv.OutputMap(conv.points));
  if (options.backward) {
    request.op += "_backward";
    request.inputs.erase("bias");
    request.inputs["grad_output"] = random.Normal(conv.OutputMap(conv.out_channels));
  }
  return request;
}

absl::StatusOr<HostRequest> DeformConvPackRequest(const json& row, const WorkloadOptions& options,
                                                  RandomTensors& random) {
  if (options.backward) return absl::UnimplementedError("deform_conv2d_pack has no backward pass");
  const ConvRow conv(row, options);
  ABSL_RETURN_IF_ERROR(conv.Validate());
  if (conv.aimed()) return absl::UnimplementedError("a convolution cannot give such offsets");
  const int64_t channels = (conv.mask ? 3 : 2) * conv.points;
  const TensorSpec offset_weight{conv.dtype, {channels, conv.input[1], conv.kernel, conv.kernel}};
  ABSL_RETURN_IF_ERROR(WithContext("offset_weight", offset_weight.Validate()));

  HostRequest request = LayerRequest(conv, random);
  request.op += "_pack";
  request.attributes["modulated"] = conv.mask;
  request.inputs["offset_weight"] = Filters(offset_weight, conv.offset_sigma, random);
  request.inputs["offset_bias"] = random.Normal({conv.dtype, {channels}}, conv.offset_sigma / 10);
  return request;
}

}  // namespace deformd

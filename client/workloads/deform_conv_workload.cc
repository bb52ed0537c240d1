#include <array>
#include <cmath>

#include "client/workloads/generators.h"
#include "kernels/core/error.h"

namespace deformd {

absl::StatusOr<HostRequest> DeformConvRequest(const nlohmann::json& row,
                                              const WorkloadOptions& options,
                                              RandomTensors& random) {
  if (options.backward) return absl::UnimplementedError("deform_conv2d has no backward pass");
  const auto [images, channels, height, width] = row.at("input").get<std::array<int64_t, 4>>();
  const int64_t out_channels = row.at("out_channels").get<int32_t>();
  const int64_t kernel = row.at("kernel").get<int16_t>();
  const int64_t stride = row.value("stride", 1);
  const int64_t pad = row.value("pad", 0);
  const int64_t dilation = row.value("dilation", 1);
  const int64_t groups = row.value("groups", 1);
  const int64_t points = row.value("offset_groups", 1) * kernel * kernel;
  if (std::min({kernel, stride, groups}) < 1) {
    return InvalidArgument("'kernel', 'stride' and 'groups' must be at least 1");
  }

  const DType dtype = *options.dtype;
  const auto map = [&](int64_t depth, int64_t rows, int64_t columns) {
    return TensorSpec{dtype, options.channels_last ? Shape{images, rows, columns, depth}
                                                   : Shape{images, depth, rows, columns}};
  };
  const auto out_size = [&](int64_t size) {
    return (size + 2 * pad - dilation * (kernel - 1) - 1) / stride + 1;
  };
  const TensorSpec input = map(channels, height, width);
  ABSL_RETURN_IF_ERROR(WithContext("input", input.Validate()));
  const TensorSpec offset = map(2 * points, out_size(height), out_size(width));
  ABSL_RETURN_IF_ERROR(WithContext("offset", offset.Validate()));
  const TensorSpec weight{dtype, {out_channels, channels / groups, kernel, kernel}};
  ABSL_RETURN_IF_ERROR(WithContext("weight", weight.Validate()));

  HostRequest request{.op = "deform_conv2d"};
  request.attributes = {{"stride", stride},
                        {"padding", pad},
                        {"dilation", dilation},
                        {"layout", options.channels_last ? "nhwc" : "nchw"}};
  const int64_t fan_in = weight.shape[1] * kernel * kernel;
  request.inputs["weight"] = random.Normal(weight, 1 / std::sqrt(fan_in));
  request.inputs["bias"] = random.Normal({dtype, {out_channels}});
  request.inputs["input"] = random.Normal(input);
  request.inputs["offset"] = random.Normal(offset, row.value("offset_sigma", 2.0));
  if (row.value("mask", true)) {
    request.inputs["mask"] = random.Uniform(map(points, out_size(height), out_size(width)));
  }
  return request;
}

}  // namespace deformd

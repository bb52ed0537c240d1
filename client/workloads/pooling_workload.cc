// BorderAlign and the two RoI poolings. Their coordinates are float32 beside half-precision data.

#include <algorithm>
#include <array>

#include "client/workloads/generators.h"
#include "kernels/core/error.h"

namespace deformd {
namespace {

using nlohmann::json;
using Bounds = std::array<double, 2>;

absl::Status CheckSpecs(std::initializer_list<TensorSpec> specs) {
  for (const TensorSpec& spec : specs) {
    ABSL_RETURN_IF_ERROR(WithContext("a tensor", spec.Validate()));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorSpec> FeatureMap(const json& row, const WorkloadOptions& options) {
  if (options.channels_last) return absl::UnimplementedError("pooling has only the layout nchw");
  if (!IsFloating(*options.dtype)) return absl::UnimplementedError("pooling needs a floating type");
  const auto sizes = row.at("input").get<std::array<int64_t, 4>>();
  if (std::ranges::min(sizes) < 1) return InvalidArgument("'input' must have no empty axis");
  TensorSpec map{*options.dtype, {sizes.begin(), sizes.end()}};
  ABSL_RETURN_IF_ERROR(CheckSpecs({map}));
  return map;
}

DType GeometryDType(DType data) { return IsHalfPrecision(data) ? DType::kFloat32 : data; }

// One box around each pixel in turn, clamped to the map.
HostTensor Boxes(const TensorSpec& spec, const Shape& map, Bounds half_extent,
                 RandomTensors& random) {
  std::vector<double> corners;
  for (int64_t box = 0; box < spec.shape[0] * spec.shape[1]; ++box) {
    const int64_t pixel = box % spec.shape[1] % (map[2] * map[3]);
    const int64_t centre[] = {pixel % map[3], pixel / map[3]};
    for (int corner = 0; corner < 4; ++corner) {
      const double reach = random.Real(half_extent[0], half_extent[1]) * (corner < 2 ? -1 : 1);
      corners.push_back(std::clamp<double>(centre[corner % 2] + reach, 0, map[3 - corner % 2] - 1));
    }
  }
  return HostTensor::FromDoubles(spec, corners);
}

// RoIs inside the map, each on a random image.
HostTensor Rois(const TensorSpec& spec, const Shape& map, Bounds side, double scale,
                RandomTensors& random) {
  std::vector<double> rois;
  for (int64_t roi = 0; roi < spec.shape[0]; ++roi) {
    const double width = std::min<double>(random.Real(side[0], side[1]), map[3] - 1);
    const double height = std::min<double>(random.Real(side[0], side[1]), map[2] - 1);
    const double x = random.Real(0, 1) * (map[3] - 1 - width);
    const double y = random.Real(0, 1) * (map[2] - 1 - height);
    rois.insert(rois.end(), {static_cast<double>(random.Int(0, map[0] - 1)), x / scale, y / scale,
                             (x + width) / scale, (y + height) / scale});
  }
  return HostTensor::FromDoubles(spec, rois);
}

struct Pooling {
  HostRequest request;  // With its own attributes.
  int64_t channels;
  int64_t bins;
  std::string shifts_name;
  Ints shifts;  // Their shape for one RoI; empty for none.
};

absl::StatusOr<HostRequest> Complete(Pooling pooling, const json& row, const TensorSpec& map,
                                     bool backward, RandomTensors& random) {
  const int64_t count = row.at("rois").get<int32_t>();
  const double scale = row.value("spatial_scale", 1.0);
  const TensorSpec rois{GeometryDType(map.dtype), {count, 5}};
  const TensorSpec pooled{map.dtype, {count, pooling.channels, pooling.bins, pooling.bins}};
  TensorSpec shifts{rois.dtype, {count}};
  for (const int64_t size : pooling.shifts) shifts.shape.push_back(size);
  ABSL_RETURN_IF_ERROR(CheckSpecs({rois, pooled, shifts}));

  HostRequest& request = pooling.request;
  request.attributes["spatial_scale"] = scale;
  request.inputs["rois"] = Rois(rois, map.shape, row.at("roi_side_cells"), scale, random);
  request.inputs["input"] = random.Normal(map);
  if (!pooling.shifts.empty()) request.inputs[pooling.shifts_name] = random.Normal(shifts);
  if (backward) {
    request.op += "_backward";
    request.inputs["grad_output"] = random.Normal(pooled);
  }
  return request;
}

}  // namespace

absl::StatusOr<HostRequest> BorderAlignRequest(const json& row, const WorkloadOptions& options,
                                               RandomTensors& random) {
  ABSL_ASSIGN_OR_RETURN(const TensorSpec map, FeatureMap(row, options));
  const int64_t count = row.at("boxes_per_image").get<int32_t>();
  const int64_t steps = row.at("pool_size").get<uint16_t>();
  const TensorSpec boxes{GeometryDType(map.dtype), {map.shape[0], count, 4}};
  const TensorSpec pooled{map.dtype, {map.shape[0], map.shape[1] / 4, count, 4}};
  ABSL_RETURN_IF_ERROR(CheckSpecs({boxes, pooled}));

  HostRequest request{.op = options.backward ? "border_align_backward" : "border_align"};
  request.attributes["pool_size"] = steps;
  request.inputs["boxes"] = Boxes(boxes, map.shape, row.at("box_half_extent"), random);
  if (options.backward) {
    request.attributes["input_size"] = Ints{map.shape[2], map.shape[3]};
    request.inputs["grad_output"] = random.Normal(pooled);
    request.inputs["argmax"] = random.Uniform({DType::kInt32, pooled.shape}, 0, steps + 1);
  } else {
    request.inputs["input"] = random.Normal(map);
  }
  return request;
}

absl::StatusOr<HostRequest> PsroiPoolRequest(const json& row, const WorkloadOptions& options,
                                             RandomTensors& random) {
  ABSL_ASSIGN_OR_RETURN(const TensorSpec map, FeatureMap(row, options));
  const int64_t bins = row.at("pooled_size").get<int32_t>();
  const int64_t groups = row.value("group_size", 1);
  const int64_t classes = row.value("trans_classes", 1);
  const int64_t parts = row.value("part_size", bins);
  if (groups < 1) return InvalidArgument("'group_size' must be at least 1");
  Pooling pooling{{"deform_psroi_pool"}, map.shape[1] / (groups * groups), bins, "trans", {}};
  pooling.request.attributes = {{"pooled_size", bins},
                                {"group_size", groups},
                                {"sample_per_part", row.value("sample_per_part", int64_t{4})},
                                {"trans_std", row.value("trans_std", 0.1)}};
  if (classes > 0) pooling.shifts = {2 * classes, parts, parts};
  return Complete(std::move(pooling), row, map, options.backward, random);
}

absl::StatusOr<HostRequest> RoiPoolRequest(const json& row, const WorkloadOptions& options,
                                           RandomTensors& random) {
  ABSL_ASSIGN_OR_RETURN(const TensorSpec map, FeatureMap(row, options));
  const int64_t bins = row.at("output_size").get<int32_t>();
  Pooling pooling{{"deform_roi_pool"}, map.shape[1], bins, "offset", {}};
  pooling.request.attributes = {{"output_size", bins},
                                {"sampling_ratio", row.value("sampling_ratio", int64_t{0})},
                                {"gamma", row.value("gamma", 0.1)}};
  if (row.value("offset", true)) pooling.shifts = {2, bins, bins};
  return Complete(std::move(pooling), row, map, options.backward, random);
}

}  // namespace deformd

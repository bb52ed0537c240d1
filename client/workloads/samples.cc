#include "client/workloads/samples.h"

#include <nlohmann/json.hpp>

#include "client/workloads/workload.h"

namespace deformd {
namespace {

constexpr std::string_view kRows = R"([
  {"op": "deform_conv2d", "input": [1, 16, 6, 7], "out_channels": 16, "kernel": 3, "pad": 1},
  {"op": "deform_conv2d_pack", "input": [1, 16, 6, 7], "out_channels": 16, "kernel": 3, "pad": 1,
   "offset_sigma": 0.25},
  {"op": "border_align", "input": [1, 8, 6, 7], "boxes_per_image": 9, "pool_size": 3,
   "box_half_extent": [1, 3]},
  {"op": "deform_psroi_pool", "input": [1, 8, 6, 7], "rois": 3, "group_size": 2, "pooled_size": 2,
   "sample_per_part": 2, "roi_side_cells": [2, 4]},
  {"op": "deform_roi_pool", "input": [1, 4, 6, 7], "rois": 3, "output_size": 2,
   "roi_side_cells": [2, 4]},
  {"op": "pad", "input": [2, 6, 7], "pads": [[0, 0], [1, 2], [3, 1]], "mode": "reflect"}
])";

}  // namespace

std::vector<HostRequest> SampleRequests(DType dtype, uint64_t seed) {
  std::vector<HostRequest> samples;
  for (const nlohmann::json& row : nlohmann::json::parse(kRows)) {
    const Workload workload{"sample", row.at("op"), std::make_shared<nlohmann::json>(row)};
    for (const bool backward : {false, true}) {
      auto request = MakeRequest(workload, {.dtype = dtype, .backward = backward, .seed = seed});
      if (!absl::IsUnimplemented(request.status())) samples.push_back(std::move(request).value());
    }
  }
  return samples;
}

}  // namespace deformd

#include <array>

#include "client/workloads/generators.h"
#include "kernels/core/error.h"

namespace deformd {

absl::StatusOr<HostRequest> PadRequest(const nlohmann::json& row, const WorkloadOptions& options,
                                       RandomTensors& random) {
  const bool floating = IsFloating(*options.dtype);
  if (options.channels_last) return absl::UnimplementedError("pad has no layouts");
  if (options.backward && !floating) return absl::UnimplementedError("integers have no gradient");
  const auto sizes = row.at("input").get<Ints>();
  const auto pairs = row.at("pads").get<std::vector<std::array<int32_t, 2>>>();
  if (pairs.size() != sizes.size()) return InvalidArgument("'pads' needs a pair for each axis");
  TensorSpec spec{*options.dtype, {sizes.begin(), sizes.end()}};
  ABSL_RETURN_IF_ERROR(WithContext("input", spec.Validate()));

  Ints pads;
  for (size_t axis = 0; axis < pairs.size(); ++axis) {
    const auto [before, after] = pairs[axis];
    pads.insert(pads.end(), {before, after});
    if (options.backward) spec.shape[axis] += int64_t{before} + after;
  }
  ABSL_RETURN_IF_ERROR(WithContext("output", spec.Validate()));
  HostRequest request{.op = options.backward ? "pad_backward" : "pad"};
  request.attributes = {{"pads", pads}, {"mode", row.value("mode", "constant")}};
  request.inputs[options.backward ? "grad_output" : "input"] =
      floating ? random.Uniform(spec, -1, 1)
               : random.Uniform(spec, 0, spec.dtype == DType::kBool ? 2 : 128);
  return request;
}

}  // namespace deformd

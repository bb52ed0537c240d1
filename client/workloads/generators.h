#pragma once

#include <absl/status/statusor.h>
#include <nlohmann/json.hpp>

#include "client/workloads/random_tensors.h"
#include "client/workloads/workload.h"

namespace deformd {

// One for each operator that a row can name. `options.dtype` is set. A row's missing or mistyped
// field throws nlohmann::json::exception, which MakeRequest turns into an error.
using Generator = absl::StatusOr<HostRequest>(const nlohmann::json& row,
                                              const WorkloadOptions& options,
                                              RandomTensors& random);

Generator BorderAlignRequest;
Generator DeformConvPackRequest;
Generator DeformConvRequest;
Generator PadRequest;
Generator PsroiPoolRequest;
Generator RoiPoolRequest;

}  // namespace deformd

#pragma once

// Operators, as the protocol's models.

#include <string_view>

#include <absl/status/statusor.h>

#include "inference/inference.pb.h"
#include "kernels/ops/operator.h"

namespace deformd::server::oip {

inline constexpr std::string_view kModelVersion = "1";

// As "FP32".
std::string_view DatatypeName(DType dtype);
// Its errors continue "input 'mask' ".
absl::StatusOr<DType> DatatypeNamed(std::string_view name);

// NOT_FOUND for an unknown name, or a version that is neither empty nor kModelVersion.
absl::StatusOr<const Operator*> FindModel(std::string_view name, std::string_view version);

inference::ModelMetadataResponse MetadataOf(const OpSchema& schema);
inference::ModelConfig ConfigOf(const OpSchema& schema);

}  // namespace deformd::server::oip

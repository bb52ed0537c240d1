#include "server/inference/models.h"

#include <algorithm>
#include <array>

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "kernels/core/error.h"
#include "kernels/ops/registry.h"

namespace deformd::server::oip {
namespace {

constexpr std::string_view kPlatform = "deformd";

// In the order of DType.
constexpr std::array<std::string_view, kDTypes.size()> kDatatypes = {
    "BOOL",  "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16",
    "INT32", "INT64", "FP16",   "BF16",   "FP32",   "FP64"};

// The protocol gives each tensor one type, from which tools make their data. A tensor that is not
// floating has its type in its description.
DType UsualType(const TensorSchema& tensor) {
  for (const std::string_view word : absl::StrSplit(tensor.doc, ' ')) {
    if (const std::optional<DType> dtype = DTypeNamed(word); dtype && !IsFloating(*dtype)) {
      return *dtype;
    }
  }
  return DType::kFloat32;
}

// "(R,5)" gives -1 and 5.
void SetDims(const TensorSchema& tensor, google::protobuf::RepeatedField<int64_t>& dims) {
  for (const std::string_view axis :
       absl::StrSplit(tensor.shape, absl::ByAnyChar("(,)"), absl::SkipEmpty())) {
    int64_t size = 0;
    dims.Add(absl::SimpleAtoi(axis, &size) ? size : -1);
  }
}

void SetMetadata(const TensorSchema& tensor,
                 inference::ModelMetadataResponse::TensorMetadata& metadata) {
  metadata.set_name(tensor.name);
  metadata.set_datatype(DatatypeName(UsualType(tensor)));
  SetDims(tensor, *metadata.mutable_shape());
}

void SetConfig(const TensorSchema& tensor, auto& config) {
  inference::DataType type = inference::TYPE_INVALID;
  if (DataType_Parse(absl::StrCat("TYPE_", DatatypeName(UsualType(tensor))), &type)) {
    config.set_data_type(type);
  }
  config.set_name(tensor.name);
  SetDims(tensor, *config.mutable_dims());
}

}  // namespace

std::string_view DatatypeName(DType dtype) { return kDatatypes[static_cast<int>(dtype)]; }

absl::StatusOr<DType> DatatypeNamed(std::string_view name) {
  const auto* const found = std::ranges::find(kDatatypes, name);
  if (found != kDatatypes.end()) return static_cast<DType>(found - kDatatypes.begin());
  return InvalidArgument("has the datatype ", Quote(name), ", expected one of ",
                         absl::StrJoin(kDatatypes, ", "));
}

absl::StatusOr<const Operator*> FindModel(std::string_view name, std::string_view version) {
  absl::StatusOr<const Operator*> op = FindOperator(name);
  if (!op.ok()) return absl::NotFoundError(op.status().message());
  if (version.empty() || version == kModelVersion) return op;
  return absl::NotFoundError(
      absl::StrCat(name, ": the version is ", Quote(version), ", expected ", kModelVersion));
}

inference::ModelMetadataResponse MetadataOf(const OpSchema& schema) {
  inference::ModelMetadataResponse metadata;
  metadata.set_name(schema.name);
  metadata.add_versions(kModelVersion);
  metadata.set_platform(kPlatform);
  for (const TensorSchema& input : schema.inputs) SetMetadata(input, *metadata.add_inputs());
  for (const TensorSchema& output : schema.outputs) SetMetadata(output, *metadata.add_outputs());
  return metadata;
}

inference::ModelConfig ConfigOf(const OpSchema& schema) {
  inference::ModelConfig config;
  config.set_name(schema.name);
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  for (const TensorSchema& input : schema.inputs) {
    inference::ModelInput& entry = *config.add_input();
    SetConfig(input, entry);
    entry.set_optional(input.optional);
  }
  for (const TensorSchema& output : schema.outputs) SetConfig(output, *config.add_output());
  return config;
}

}  // namespace deformd::server::oip

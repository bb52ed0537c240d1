#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "client/request.h"

namespace deformd {

struct TensorInfo {
  std::string name;
  std::string shape;  // For people, as "(N,C,H,W)".
  std::string doc;
  bool optional;
  bool weight;  // A layer's parameter, best sent as a WeightHandle.
};

struct AttributeInfo {
  std::string name;
  AttributeType type;
  std::string doc;
  std::optional<AttributeValue> default_value;
  bool required;
  std::vector<std::string> choices;
};

struct OperatorInfo {
  std::string name;
  std::string doc;
  std::vector<TensorInfo> inputs;
  std::vector<AttributeInfo> attributes;
  std::vector<TensorInfo> outputs;
};

// What a server offers.
struct ServerInfo {
  std::string version;
  std::string device;  // "cpu" or "cuda:N"
  std::string device_model;
  int64_t max_request_bytes;  // For one request's inputs and outputs together.
  std::vector<OperatorInfo> operators;
  bool shared_memory = false;  // The kinds of SharedRegion that it accepts.
  bool cuda_ipc = false;

  absl::StatusOr<OperatorInfo> FindOperator(std::string_view name) const;

  // `request` with a new handle for each input that its operator calls a weight.
  absl::StatusOr<Request> WithHandles(HostRequest request) const;
};

}  // namespace deformd

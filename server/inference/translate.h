#pragma once

// Between the protocol's inference messages and the native API's. Tensors' bytes are shared.

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>
#include <absl/time/time.h>

#include "deformd/v1/deformd.pb.h"
#include "inference/inference.pb.h"
#include "server/engine/request.h"

namespace deformd::server::oip {

// A ModelInferRequest, with its tensors' elements set apart.
struct InferRequest {
  inference::ModelInferRequest head;
  std::vector<absl::Cord> raw;       // Its raw_input_contents.
  std::vector<absl::Cord> contents;  // For each input, its InferTensorContents, still encoded.
};

// On failure, `request.head` has its id if that could be read.
absl::Status ParseRequest(absl::Cord message, InferRequest& request);

absl::StatusOr<v1::RunRequest> ToNative(const InferRequest& request);

// How long the request may wait in the queue.
absl::Duration TimeoutOf(const inference::ModelInferRequest& head);

// An encoded ModelInferResponse.
absl::Cord EncodeResponse(std::string_view model, std::string_view id, const Reply& reply);

// An encoded ModelStreamInferResponse around one.
absl::Cord EncodeStreamResponse(const absl::Status& status, const absl::Cord& response);

}  // namespace deformd::server::oip

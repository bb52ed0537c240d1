#pragma once

// The native API's messages, from a client's side. A reply that breaks the protocol is DATA_LOSS.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "client/server_info.h"
#include "client/transport/output_memory.h"
#include "deformd/v1/deformd.pb.h"

namespace deformd::transport {

// Refuses names and text that no operator takes and that a message may be unable to carry.
absl::Status CheckText(const Request& request);

// All but the weights. The message shares the tensors' bytes.
v1::RunRequest EncodeRequest(const Request& request, bool high_priority);
void EncodeWeight(std::string_view name, const WeightHandle& weight, bool with_bytes,
                  v1::RunRequest& message);

void SetTimeout(absl::Duration timeout, v1::Header& header);

// A header, then a chunk for each piece of each tensor.
std::vector<v1::StreamRequest> SplitIntoFrames(v1::RunRequest request, absl::Duration timeout);

absl::StatusOr<Reply> DecodeReply(const v1::RunResponse& response, OutputMemory& memory);
absl::StatusOr<ServerInfo> DecodeServerInfo(const v1::DescribeResponse& response);

// Whether `reply` has the outputs that `request` asked for.
absl::Status CheckOutputs(const Request& request, const Reply& reply);

// Builds a reply from its messages, copying each byte once, to its final place.
class ReplyAssembler {
 public:
  explicit ReplyAssembler(OutputMemory& memory) : memory_(memory) {}

  // Fails with the request's own status, where that is what the frame holds.
  absl::Status Add(const v1::StreamResponse& frame);
  absl::Status Add(const v1::Result& result);
  absl::Status Add(const v1::RunResponse& response);

  bool complete() const;
  absl::StatusOr<Reply> Finish() &&;

 private:
  absl::Status AddOutput(const v1::Tensor& message);
  absl::Status AddChunk(const v1::Chunk& chunk);

  OutputMemory& memory_;
  std::optional<Reply> reply_;
  std::vector<std::span<std::byte>> unfilled_;  // The rest of each output, in the server's order.
};

}  // namespace deformd::transport

#pragma once

// Between the native API's messages and the engine's types.

#include <string>
#include <vector>

#include "deformd/v1/deformd.pb.h"
#include "server/engine/engine.h"

namespace deformd::server {

// All of a request but its operator's name and its bytes.
struct RequestHead {
  ByName<TensorSpec> inputs;
  ByName<CacheRef> cache_refs;
  ByName<AttributeValue> attributes;
  std::vector<std::string> outputs;
  Priority priority = Priority::kNormal;
};

// Also checks that each input's bytes are all there, follow in chunks, or are named by a digest.
absl::StatusOr<RequestHead> DecodeRequest(const v1::RunRequest& request, bool chunks_allowed);

// The response shares the reply's memory.
v1::RunResponse EncodeReply(const Reply& reply);

v1::DescribeResponse DescribeServer(const Engine& engine, int64_t max_message_bytes);

}  // namespace deformd::server

#pragma once

// Between the native API's messages and the engine's types.

#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <grpcpp/support/byte_buffer.h>

#include "deformd/v1/deformd.pb.h"
#include "server/rpc/frontend.h"

namespace deformd::server {

// The most that a client's message may hold besides its tensors' elements.
inline constexpr int kMaxHeadBytes = 64 << 10;

// Empties `wire`. It checks kMaxHeadBytes first, because parsing makes an object of a hundred bytes
// from every two that describe an empty tensor.
absl::Status Parse(grpc::ByteBuffer& wire, google::protobuf::Message& message);

// The result shares the tensors' bytes.
grpc::ByteBuffer Serialize(const google::protobuf::Message& message);

// Serializes a message that `fill` makes on an arena, which spares an allocation for each field.
template <typename Message>
grpc::ByteBuffer SerializeNew(absl::FunctionRef<void(Message&)> fill) {
  google::protobuf::Arena arena;
  Message& message = *google::protobuf::Arena::Create<Message>(&arena);
  fill(message);
  return Serialize(message);
}

// Makes a message to send, which can take too long to do under a lock.
using Encoder = absl::AnyInvocable<grpc::ByteBuffer()>;

// All of a request but its operator's name, its priority and its bytes.
struct RequestHead {
  ByName<TensorSpec> inputs;
  ByName<CacheRef> cache_refs;
  RegionRefs regions;
  ByName<AttributeValue> attributes;
  std::vector<std::string> outputs;
};

// Also checks that each input's bytes are all there, follow in chunks, lie in a region, or are
// named by a digest.
absl::StatusOr<RequestHead> DecodeRequest(const v1::RunRequest& request, bool chunks_allowed,
                                          const RegionRegistry& regions);

// The response shares the reply's memory. With `chunked`, its outputs' bytes are left to follow.
void EncodeReply(const Reply& reply, bool chunked, v1::RunResponse& response);

v1::DescribeResponse DescribeServer(const Frontend& frontend);

}  // namespace deformd::server

#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/support/byte_buffer.h>

#include "server/rpc/call.h"

namespace deformd::server {

// What HTTP/2 lets either side send before the other has read anything.
inline constexpr int64_t kFirstWindowBytes = 64 << 10;

using Respond = std::function<void(absl::StatusOr<grpc::ByteBuffer>)>;

// Starts a request from its message, which it empties. It responds once, perhaps before returning.
using StartRequest =
    std::function<std::shared_ptr<Call>(grpc::ByteBuffer& message, Call::Terms, Respond)>;

// Serves a method of one request and one response, which must be registered as streaming its
// requests. Clients cannot tell, and gRPC then announces a call before it has gathered the message,
// while the call can still be shed. gRPC takes ownership of the result.
grpc::internal::MethodHandler* NewUnaryHandler(Frontend& frontend, StartRequest start);

}  // namespace deformd::server

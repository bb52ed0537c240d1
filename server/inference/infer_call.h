#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/inference/inference.h"

namespace deformd::server::oip {

using InferReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Serves ModelStreamInfer, or else ModelInfer, which on the wire is a stream of one request.
InferReactor* StartInferCall(Context& context, grpc::CallbackServerContext& rpc, bool streaming);

}  // namespace deformd::server::oip

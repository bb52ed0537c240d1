#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/inference/inference.h"

namespace deformd::server::oip {

inline absl::Status Cancelled() { return absl::CancelledError("the call was cancelled"); }

// Serves ModelInfer. It empties `request`.
grpc::ServerUnaryReactor* StartInfer(Context& context, grpc::CallbackServerContext& rpc,
                                     grpc::ByteBuffer& request, grpc::ByteBuffer& response);

// Serves ModelStreamInfer.
grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* StartStreamInfer(
    Context& context, grpc::CallbackServerContext& rpc);

}  // namespace deformd::server::oip

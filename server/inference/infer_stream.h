#pragma once

#include "server/inference/inference.h"
#include "server/rpc/stream_call.h"

namespace deformd::server::oip {

// Serves one ModelStreamInfer call.
StreamReactor* StartStreamInfer(Context& context, grpc::CallbackServerContext& rpc);

}  // namespace deformd::server::oip

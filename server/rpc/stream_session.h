#pragma once

#include "server/rpc/stream_call.h"

namespace deformd::server {

// Serves one Stream call of the native API.
StreamReactor* StartStreamSession(Frontend& frontend, grpc::CallbackServerContext& context);

}  // namespace deformd::server

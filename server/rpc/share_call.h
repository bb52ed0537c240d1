#pragma once

#include <stop_token>

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "deformd/v1/deformd.pb.h"
#include "server/engine/region_registry.h"

namespace deformd::server {

using ShareReactor = grpc::ServerBidiReactor<v1::ShareRequest, v1::ShareResponse>;

// Serves one Share call, whose region is registered for as long as its client keeps it open. A
// stop cancels it. The reactor deletes itself.
ShareReactor* StartShareCall(RegionRegistry& regions, grpc::CallbackServerContext& context,
                             const std::stop_token& stop);

}  // namespace deformd::server

#pragma once

#include <memory>

#include <grpc/event_engine/event_engine.h>

#include "server/rpc/read_valve.h"

namespace deformd::server {

// gRPC's own sockets, threads and timers, except that the connections that it accepts are read
// through `valve`.
std::shared_ptr<grpc_event_engine::experimental::EventEngine> SocketsBehind(
    std::shared_ptr<ReadValve> valve);

}  // namespace deformd::server

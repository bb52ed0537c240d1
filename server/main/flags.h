#pragma once

#include <string>
#include <variant>

#include "server/engine/engine.h"
#include "server/rpc/rpc_server.h"

namespace deformd::server {

struct Flags {
  std::string device = "auto";
  std::string metrics_address = "127.0.0.1:8002";
  double drain_seconds = 20;
  DeviceOptions device_options;
  EngineOptions engine;
  RpcOptions rpc;
};

// The flags, or the exit status once help, the version or a mistake has been printed.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace deformd::server

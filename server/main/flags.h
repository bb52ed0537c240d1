#pragma once

#include <string>
#include <variant>

#include "server/engine/engine.h"
#include "server/lifecycle/logging.h"
#include "server/rpc/rpc_server.h"

namespace deformd::server {

struct Flags {
  std::string device = "auto";
  std::string metrics_address = "127.0.0.1:8002";
  std::string health_address;
  absl::Duration drain_delay;
  absl::Duration drain_time = absl::Seconds(20);
  LogOptions log;
  DeviceOptions device_options;
  EngineOptions engine;
  RpcOptions rpc;
};

// The flags, or the exit status once help, the version or a mistake has been printed.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace deformd::server

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/engine/engine.h"
#include "server/engine/region_registry.h"
#include "server/security/gate.h"

namespace deformd::server {

struct RpcOptions {
  std::string address = "127.0.0.1:8001";  // HOST:PORT or unix:PATH. Port 0 takes a free one.

  // gRPC buffers before the engine can admit, and these bound how much.
  int max_message_bytes = 64 << 20;
  int max_connections = 1024;
  int max_calls_per_connection = 128;
  int max_streams = 256;  // Fewer where the host pool is too small for their lookahead.

  // How long a client that stops sending a request or reading a result keeps its memory.
  absl::Duration stall_timeout = absl::Seconds(30);

  // When clients are asked to connect again, and so find new replicas. No request is cut short.
  absl::Duration max_connection_age = absl::InfiniteDuration();

  SecurityOptions security = {};
  RegionOptions regions = {};  // Either kind needs a local address.
};

// Whether only this host can reach `address`: it is a Unix socket or on loopback.
bool IsLocal(std::string_view address);

// Serves the native API, gRPC health and reflection.
class RpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Engine& engine,
                                                          const RpcOptions& options);

  // Cancels whatever Drain has not finished.
  virtual ~RpcServer() = default;

  // With the port that it really took.
  virtual const std::string& address() const = 0;

  virtual const Gate& gate() const = 0;

  // Turns unhealthy but serves on, so that routing can catch up.
  virtual void SetUnready() = 0;

  // Turns unhealthy, refuses new work and waits for the rest, which is cancelled after `grace`.
  virtual void Drain(absl::Duration grace) = 0;
};

}  // namespace deformd::server

#pragma once

#include <memory>
#include <string>

#include "server/engine/engine.h"
#include "server/metrics/metrics.h"
#include "server/metrics/page_server.h"
#include "server/security/gate.h"

namespace deformd::server {

// Serves /metrics over HTTP: what `metrics` has counted, and the engine's state at each scrape.
class Exporter {
 public:
  // `address` is HOST:PORT, and port 0 takes a free one.
  static absl::StatusOr<Exporter> Start(const std::string& address, const Metrics& metrics,
                                        const Engine& engine, const Gate& gate);

  // With the port that it really took.
  const std::string& address() const { return server_->address(); }

 private:
  Exporter() = default;

  std::unique_ptr<PageServer> server_;
};

}  // namespace deformd::server

#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "tests/e2e/process.h"

namespace deformd {

struct ServerOptions {
  std::string device = "cpu";
  std::string listen = "127.0.0.1:0";
  std::vector<std::string> more_arguments = {};
  std::vector<std::string> environment = {};
};

// A deformd that is serving.
struct ServerProcess {
  // Waits until it serves. If it exits instead, the error holds what it said.
  static absl::StatusOr<ServerProcess> Start(const ServerOptions& options);

  // Asks it to stop and gives its log, or an error unless it exits cleanly.
  absl::StatusOr<std::string> Stop() const;

  std::unique_ptr<Process> process;
  std::string address;
  std::string metrics_address;
  std::string device;
  std::string health_address;
};

}  // namespace deformd

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/load/driver.h"

namespace deformd::load {

struct RunOptions {
  std::vector<std::string> servers = {"127.0.0.1:8001"};
  ClientOptions client;
  TrafficOptions traffic;
  DriverOptions driver;
  SharedTraffic::Options sharing;

  // One step for each. A search takes only the first, and with a closed loop there, starts from
  // the warm-up's throughput.
  std::vector<Pace> paces;
  std::optional<absl::Duration> p99_limit;
  absl::Duration duration = absl::Seconds(10);
  absl::Duration warm_up = absl::Seconds(1);

  // Called once the requests are made and every server has answered each of them.
  std::function<void()> on_ready;
};

// Runs the steps, up to the first that is interrupted or meets a wrong result or only faults. An
// error means that the load never started.
absl::StatusOr<Results> RunLoad(const RunOptions& options);

}  // namespace deformd::load

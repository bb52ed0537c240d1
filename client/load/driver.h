#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <absl/time/time.h>

#include "client/client.h"
#include "client/load/checker.h"
#include "client/load/results.h"
#include "client/load/shared_traffic.h"
#include "client/load/traffic.h"

namespace deformd::load {

struct Server {
  std::string address;
  std::unique_ptr<Client> client;
  std::unique_ptr<SharedTraffic> shared = nullptr;  // Null where tensors cross the socket.
};

struct DriverOptions {
  absl::Duration timeout = absl::Seconds(30);  // For each call.
  int max_in_flight = 256;                     // In an open loop.
  double check_fraction = 0.05;
  uint64_t seed = 1;
  // Setting it, even from a signal handler, cancels the calls in flight and ends the step.
  const std::atomic<bool>* interrupt = nullptr;
  // Called a few times a second with the step so far.
  std::function<void(const Step&)> on_progress = nullptr;
};

// What every step of a run shares.
struct Rig {
  const std::vector<Server>& servers;
  const std::vector<Job>& jobs;
  Checker& checker;
  const DriverOptions& options;
};

// Sends jobs at random by weight, to the servers in turn, for `seconds`. Then waits for the replies
// and their checks. A closed loop sends its first round however short the time.
Step RunStep(const Rig& rig, const Pace& pace, double seconds);

}  // namespace deformd::load

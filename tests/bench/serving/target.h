#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/load/driver.h"
#include "tests/e2e/server_process.h"

namespace deformd::bench {

// One request, with the result that the CPU gives and handles for its weights.
absl::StatusOr<load::Job> JobOf(const HostRequest& request);

// A server under load from deformd-load's driver, which checks a share of the replies.
class Target {
 public:
  struct Options {
    ClientOptions client = {};
    int calls = 1;  // In flight, in a closed loop.
    load::Memory memory = load::Memory::kSocket;
    int cuda_device = 0;
    bool check = true;
  };

  // Returns once the server is warm.
  static absl::StatusOr<std::unique_ptr<Target>> Connect(const std::string& address, load::Job job,
                                                         const Options& options);

  // Fails on a wrong reply, or on an error that overload does not explain.
  absl::StatusOr<load::Step> Run(const load::Pace& pace, double seconds);

  absl::StatusOr<double> RequestsPerSecond(double seconds);

 private:
  Target() = default;

  int calls_ = 0;
  std::vector<load::Job> jobs_;
  std::vector<load::Server> servers_;
  load::Checker checker_;
  load::DriverOptions driver_;
};

}  // namespace deformd::bench

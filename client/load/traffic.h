#pragma once

// What to send.

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/server_info.h"

namespace deformd::load {

struct TrafficOptions {
  std::string workloads_file;     // Empty for the presets.
  std::vector<std::string> only;  // NAME[=WEIGHT]
  std::string dtype;              // Empty for each row's own.
  bool channels_last = false;
  bool backward = false;
  int variants = 2;

  // A request of the user's own, if `op` is set.
  std::string op;
  std::vector<std::string> inputs;      // NAME=FILE[:KEY]
  std::vector<std::string> attributes;  // NAME=VALUE
};

struct Variant {
  Request request;
  HostRequest plain;  // The same, with weights as tensors.
  ByName<HostTensor> expected;
  ByName<TensorSpec> output_specs = {};
};

// One workload of the mix. Its variants share weights and differ in their other inputs, so that
// they batch, and a reply that goes to the wrong request shows.
struct Job {
  std::string name;
  double weight = 1;
  std::vector<Variant> variants = {};
};

// With `with_expected`, runs every variant on this process's CPU back end.
absl::StatusOr<std::vector<Job>> MakeJobs(const TrafficOptions& options, const ServerInfo& server,
                                          uint64_t seed, bool with_expected);

}  // namespace deformd::load

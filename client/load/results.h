#pragma once

// What a run measured, and what follows from it. Times are in milliseconds unless named otherwise,
// and a statistic of no requests is NaN.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/load/schedule.h"

namespace deformd::load {

// Any number of times in a few kilobytes. A quantile is never too low, and at most 0.5% too high.
class Histogram {
 public:
  void Add(double time);

  int64_t count() const { return count_; }
  double mean() const { return sum_ / static_cast<double>(count_); }

  // The least time that `fraction` of the times do not exceed.
  double Quantile(double fraction) const;

 private:
  std::vector<int64_t> buckets_;
  int64_t count_ = 0;
  double sum_ = 0;
  double max_ = 0;
};

// The parts of a latency. "other" is the rest of the server's time, mostly receiving; "outside" is
// the network, this tool, and any wait to be sent.
inline constexpr std::array<std::string_view, 6> kPhases = {"queue",    "upload", "compute",
                                                            "download", "other",  "outside"};
using PhaseTimes = std::array<double, kPhases.size()>;

struct Success {
  double latency = 0;
  PhaseTimes phases = {};
  int batch_size = 1;
  int64_t bytes = 0;  // Of inputs and outputs, weights apart.
  int failovers = 0;
};

// The outcomes of a set of requests.
struct Tally {
  void Add(const Success& success);

  int64_t succeeded() const { return latency.count(); }
  double mean_batch_size() const { return static_cast<double>(succeeded()) / launches; }
  PhaseTimes mean_phases() const;

  Histogram latency;
  PhaseTimes phase_sums = {};
  double launches = 0;
  int64_t bytes = 0;
  int64_t failed = 0;
  int64_t resent = 0;  // Those that succeeded only after a server was unavailable.
};

// How often something went wrong, and what was said the first time.
struct Trouble {
  void Add(std::string_view message);

  int64_t count = 0;
  std::string first;
};

struct Checks {
  int64_t checked = 0;
  Trouble wrong;
};

// One stretch of load at one pace.
struct Step {
  double PerSecond(int64_t count) const { return static_cast<double>(count) / elapsed_seconds; }
  double throughput() const { return PerSecond(all.succeeded()); }

  // Whether all was sent and answered rightly, within the limit and without a growing backlog.
  bool Sustains(double p99_limit) const;

  // Why the figures say more about this tool than about the server, if they do.
  std::optional<std::string> ToolBottleneck() const;

  Pace pace;
  double planned_seconds = 0;
  double elapsed_seconds = 0;  // Until the last reply.
  Tally all;
  std::vector<Tally> by_workload;
  std::vector<Tally> by_server;
  std::map<std::string, Trouble> errors;  // By status code.
  Trouble faults;                         // The errors that overload does not explain.
  Checks checks;
  int64_t unsent = 0;
  bool hit_in_flight_limit = false;
  Histogram send_lag;    // Lateness that is the tool's own, and not that limit's.
  double cpu_share = 0;  // The tool's, of the cores that it may use.
  bool interrupted = false;
};

struct Results {
  struct Named {
    std::string name;
    std::string description;
  };

  // The step with the highest throughput, or in a search the highest rate sustained, if any was.
  const Step* Best() const;

  // That step, or else the last. There is at least one.
  const Step& Headline() const;

  int64_t Failed() const;
  Checks AllChecks() const;

  // Why the run counts as a failure, if it does.
  std::optional<std::string> Failure() const;

  std::vector<Named> servers;
  std::vector<Named> workloads;
  std::optional<double> p99_limit;  // Set in a search.
  Checks warm_up_checks;
  std::vector<Step> steps;
};

}  // namespace deformd::load

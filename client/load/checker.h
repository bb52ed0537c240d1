#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

#include <absl/status/statusor.h>

#include "client/load/results.h"
#include "client/load/traffic.h"

namespace deformd::load {

absl::StatusOr<ByName<TensorSpec>> OutputSpecsOf(const HostRequest& request);
absl::StatusOr<ByName<HostTensor>> RunOnCpu(const HostRequest& request);

// DATA_LOSS unless `got` is the variant's expected result, within the tolerance of its types.
absl::Status CompareOutputs(const Variant& variant, const ByName<HostTensor>& got);

// Compares replies on a thread of its own, so that doing so delays no call. Thread-safe.
class Checker {
 public:
  // What its pointers name outlives the checker.
  struct Sample {
    const Job* job;
    const Variant* variant;
    std::string_view server;
    ByName<HostTensor> outputs;
  };

  Checker();

  // Never waits: with too much waiting already, the sample goes unchecked.
  void Offer(Sample sample);

  // Waits for the samples taken so far, and gives the counts since the last call.
  Checks Collect();

 private:
  void Work(const std::stop_token& stop);
  absl::Status Check(const Sample& sample);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Sample> waiting_;  // The first stays here while it is checked.
  int64_t waiting_bytes_ = 0;
  Checks checks_;
  // A server gives the same bits every time, so most checks are a comparison of bytes with these.
  std::map<std::pair<const Variant*, std::string_view>, ByName<HostTensor>> accepted_;
  std::jthread thread_;
};

}  // namespace deformd::load

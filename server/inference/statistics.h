#pragma once

#include <mutex>
#include <unordered_map>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "inference/inference.pb.h"
#include "server/engine/request.h"

namespace deformd::server::oip {

// Each model's totals over the requests of this protocol. Thread-safe.
class Statistics {
 public:
  void Add(const Operator& op, absl::Time arrival, const absl::StatusOr<Reply>& result);

  inference::ModelStatistics Of(const Operator& op) const;

 private:
  struct Totals {
    inference::ModelStatistics statistics;
    double launches = 0;  // A request counts as its share of one.
  };

  mutable std::mutex mutex_;
  std::unordered_map<const Operator*, Totals> totals_;
};

}  // namespace deformd::server::oip

#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "server/engine/observer.h"

namespace deformd::server {

// Counts and times finished work. Labels come from the operator list and the status codes, never
// from a client's text.
class Metrics final : public Observer {
 public:
  Metrics();

  void OnBatch(const BatchReport& batch) override;
  void OnRequest(const RequestReport& request) override;

  const prometheus::Registry& registry() const { return registry_; }

 private:
  static constexpr int kPhases = 5;

  // Looked up once, since finding a series by its labels takes a lock and allocates.
  struct OpSeries {
    prometheus::Counter* succeeded;
    prometheus::Histogram* batch_size;
    std::array<prometheus::Histogram*, kPhases> phases;
  };

  prometheus::Counter& Requests(const Operator* op, absl::StatusCode code);

  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_;
  prometheus::Family<prometheus::Counter>& bytes_;
  prometheus::Counter& received_;
  prometheus::Counter& sent_;
  prometheus::Counter& uploaded_;
  prometheus::Counter& downloaded_;
  std::unordered_map<const Operator*, OpSeries> series_;
};

}  // namespace deformd::server

#include "server/metrics/metrics.h"

#include "kernels/ops/registry.h"

namespace deformd::server {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;

struct Phase {
  const char* name;
  absl::Duration Timing::* time;
};

constexpr std::array<Phase, 5> kPhaseList = {{
    {"queue", &Timing::queue},
    {"upload", &Timing::upload},
    {"compute", &Timing::compute},
    {"download", &Timing::download},
    {"total", &Timing::total},
}};

Buckets SecondsBuckets() {
  return {1e-5,  2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01,
          0.025, 0.05,   0.1,  0.25, 0.5,    1,    2.5,  5,      10};
}

Buckets BatchSizeBuckets() { return {1, 2, 4, 8, 16, 32, 64, 128}; }

}  // namespace

Metrics::Metrics()
    : requests_(prometheus::BuildCounter()
                    .Name("deformd_requests_total")
                    .Help("Finished requests, by operator and gRPC status.")
                    .Register(registry_)),
      bytes_(prometheus::BuildCounter()
                 .Name("deformd_tensor_bytes_total")
                 .Help("Tensor bytes moved from and to clients, and to and from the GPU.")
                 .Register(registry_)),
      received_(bytes_.Add({{"direction", "received"}})),
      sent_(bytes_.Add({{"direction", "sent"}})),
      uploaded_(bytes_.Add({{"direction", "uploaded"}})),
      downloaded_(bytes_.Add({{"direction", "downloaded"}})) {
  static_assert(kPhaseList.size() == kPhases);
  auto& phases = prometheus::BuildHistogram()
                     .Name("deformd_phase_seconds")
                     .Help("Time that successful requests spent in each phase.")
                     .Register(registry_);
  auto& batch_sizes = prometheus::BuildHistogram()
                          .Name("deformd_batch_size")
                          .Help("Requests in each launch.")
                          .Register(registry_);
  for (const Operator& op : Operators()) {
    const std::string name(op.schema.name);
    OpSeries& series = series_[&op];
    series.succeeded = &Requests(&op, absl::StatusCode::kOk);
    series.batch_size = &batch_sizes.Add({{"op", name}}, BatchSizeBuckets());
    for (int phase = 0; phase < kPhases; ++phase) {
      series.phases[phase] =
          &phases.Add({{"op", name}, {"phase", kPhaseList[phase].name}}, SecondsBuckets());
    }
  }
}

void Metrics::OnBatch(const BatchReport& batch) {
  series_.at(batch.op).batch_size->Observe(batch.size);
  uploaded_.Increment(batch.uploaded_bytes);
  downloaded_.Increment(batch.downloaded_bytes);
}

void Metrics::OnRequest(const RequestReport& request) {
  received_.Increment(request.received_bytes);
  sent_.Increment(request.sent_bytes);
  if (request.code != absl::StatusCode::kOk) {
    Requests(request.op, request.code).Increment();
    return;
  }
  const OpSeries& series = series_.at(request.op);
  series.succeeded->Increment();
  for (int phase = 0; phase < kPhases; ++phase) {
    series.phases[phase]->Observe(absl::ToDoubleSeconds(request.timing.*kPhaseList[phase].time));
  }
}

prometheus::Counter& Metrics::Requests(const Operator* op, absl::StatusCode code) {
  return requests_.Add({{"op", op ? std::string(op->schema.name) : "unknown"},
                        {"status", absl::StatusCodeToString(code)}});
}

}  // namespace deformd::server

#include "server/metrics/exporter.h"

#include <prometheus/gauge.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "kernels/core/error.h"
#include "kernels/core/version.h"

namespace deformd::server {
namespace {

using prometheus::Labels;

// Values that are read at a scrape instead of being kept up to date.
class Snapshot {
 public:
  void Gauge(const char* name, const char* help, const Labels& labels, int64_t value) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(labels).Set(value);
  }

  void Counter(const char* name, const char* help, const Labels& labels, double value) {
    auto& family = prometheus::BuildCounter().Name(name).Help(help).Register(registry_);
    family.Add(labels).Increment(value);
  }

  void Pool(const char* pool, const PoolUsage& usage) {
    const Labels labels = {{"pool", pool}};
    Gauge("deformd_pool_used_bytes", "Memory in live buffers.", labels, usage.in_use);
    Gauge("deformd_pool_reserved_bytes", "Memory in live buffers or kept for reuse.", labels,
          usage.reserved);
    Gauge("deformd_pool_limit_bytes", "The most that a pool may hold.", labels, usage.limit);
  }

  void Cache(const char* cache, const CacheStats& stats) {
    const Labels labels = {{"cache", cache}};
    Gauge("deformd_cache_entries", "Entries in a cache.", labels, stats.entries);
    Gauge("deformd_cache_used_bytes", "Memory that a cache holds.", labels, stats.cost);
    Gauge("deformd_cache_limit_bytes", "The most that a cache may hold.", labels, stats.limit);
    Counter("deformd_cache_hits_total", "Look-ups that found their entry.", labels, stats.hits);
    Counter("deformd_cache_misses_total", "Look-ups that found nothing.", labels, stats.misses);
    Counter("deformd_cache_evictions_total", "Entries dropped for room.", labels, stats.evictions);
  }

  void Credentials(const GateStats& stats) {
    for (const auto& [reason, count] : {std::pair{"missing", stats.missing},
                                        {"wrong", stats.wrong},
                                        {"expired", stats.expired}}) {
      Counter("deformd_unauthenticated_calls_total", "Calls refused for their credentials.",
              {{"reason", reason}}, count);
    }
    Gauge("deformd_credentials_stale", "1 while a credential file cannot be used.", {},
          stats.stale);
    if (!stats.certificate_expiry) return;
    Gauge("deformd_certificate_expiry_timestamp_seconds", "When the server's certificate expires.",
          {}, absl::ToUnixSeconds(*stats.certificate_expiry));
  }

  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  prometheus::Registry registry_;
};

std::string Page(const Metrics& metrics, const Engine& engine, const Gate& gate) {
  const EngineStats stats = engine.stats();
  const Device& device = engine.device();
  Snapshot now;
  now.Gauge("deformd_info", "The server's version and device.",
            {{"version", std::string(Version())}, {"device", device.info().id}}, 1);
  now.Gauge("deformd_queue_depth", "Requests waiting for the device.", {}, stats.queued_requests);
  now.Gauge("deformd_budget_used_bytes", "Memory held for admitted requests and unsent replies.",
            {}, stats.admitted_bytes);
  now.Gauge("deformd_budget_limit_bytes", "The budget beyond which requests are refused.", {},
            engine.limits().budget_bytes);
  now.Counter("deformd_device_busy_seconds_total", "Time in which a batch was on the device.", {},
              absl::ToDoubleSeconds(engine.watch().busy_time()));
  now.Credentials(gate.stats());
  now.Pool("host", device.host_usage());
  if (device.info().kind != DeviceKind::kCpu) now.Pool("device", device.device_usage());
  now.Cache("tensors", stats.tensors);
  now.Cache("packed", stats.packed);

  std::vector<prometheus::MetricFamily> families = metrics.registry().Collect();
  std::ranges::move(now.Collect(), std::back_inserter(families));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace

absl::StatusOr<Exporter> Exporter::Start(const std::string& address, const Metrics& metrics,
                                         const Engine& engine, const Gate& gate) {
  Exporter exporter;
  ABSL_ASSIGN_OR_RETURN(exporter.server_,
                        PageServer::Start(address, [&] { return Page(metrics, engine, gate); }));
  return exporter;
}

}  // namespace deformd::server

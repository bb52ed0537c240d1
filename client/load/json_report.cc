#include <nlohmann/json.hpp>

#include "client/load/report.h"

namespace deformd::load {
namespace {

// It writes NaN as null.
using Json = nlohmann::ordered_json;

Json TallyJson(const Tally& tally, const Step& step) {
  Json json = {{"requests_per_second", step.PerSecond(tally.succeeded())},
               {"bytes_per_second", step.PerSecond(tally.bytes)},
               {"mean_ms", tally.latency.mean()},
               {"p50_ms", tally.latency.Quantile(0.5)},
               {"p90_ms", tally.latency.Quantile(0.9)},
               {"p99_ms", tally.latency.Quantile(0.99)},
               {"p999_ms", tally.latency.Quantile(0.999)},
               {"max_ms", tally.latency.Quantile(1)},
               {"mean_batch_size", tally.mean_batch_size()},
               {"succeeded", tally.succeeded()},
               {"resent", tally.resent},
               {"failed", tally.failed}};
  const PhaseTimes means = tally.mean_phases();
  for (size_t phase = 0; phase < kPhases.size(); ++phase) {
    json["phases_ms"][kPhases[phase]] = means[phase];
  }
  return json;
}

Json BreakdownJson(const std::vector<Results::Named>& names, const std::vector<Tally>& tallies,
                   const Step& step) {
  Json list = Json::array();
  for (size_t index = 0; index < names.size(); ++index) {
    Json entry = {{"name", names[index].name}, {"description", names[index].description}};
    entry.update(TallyJson(tallies[index], step));
    list.push_back(std::move(entry));
  }
  return list;
}

Json StepJson(const Results& results, const Step& step) {
  Json json = TallyJson(step.all, step);
  json["checked"] = step.checks.checked;
  json["wrong"] = step.checks.wrong.count;
  if (step.pace.open_loop()) {
    json["rate"] = step.pace.rate;
    json["arrivals"] = step.pace.poisson ? "poisson" : "constant";
    json["unsent"] = step.unsent;
    json["send_lag_p99_ms"] = step.send_lag.Quantile(0.99);
  } else {
    json["concurrency"] = step.pace.concurrency;
  }
  if (results.p99_limit) json["sustained"] = step.Sustains(*results.p99_limit);
  json["seconds"] = step.elapsed_seconds;
  json["tool_cpu_share"] = step.cpu_share;
  json["tool_is_bottleneck"] = step.ToolBottleneck().has_value();
  json["errors"] = Json::object();
  for (const auto& [code, error] : step.errors) json["errors"][code] = error.count;
  json["workloads"] = BreakdownJson(results.workloads, step.by_workload, step);
  json["servers"] = BreakdownJson(results.servers, step.by_server, step);
  return json;
}

}  // namespace

std::string JsonReport(const Results& results) {
  Json json = StepJson(results, results.Headline());
  const Checks checks = results.AllChecks();
  json["failed"] = results.Failed();
  json["checked"] = checks.checked;
  json["wrong"] = checks.wrong.count;
  if (results.p99_limit) {
    json["p99_limit_ms"] = *results.p99_limit;
    json["highest_rate"] = results.Best() ? Json(results.Best()->pace.rate) : Json();
  }
  const std::optional<std::string> failure = results.Failure();
  json["failure"] = failure ? Json(*failure) : Json();
  json["warnings"] = Warnings(results);
  for (const Step& step : results.steps) json["steps"].push_back(StepJson(results, step));
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace deformd::load

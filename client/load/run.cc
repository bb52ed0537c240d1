#include "client/load/run.h"

#include <algorithm>

#include "client/cli/cli.h"
#include "client/load/report.h"
#include "kernels/core/error.h"

namespace deformd::load {
namespace {

constexpr int kOpenLoopWarmUpCalls = 8;  // For each server.
constexpr double kFewestSearchRequests = 10;

std::string Describe(const Job& job, double total_weight) {
  const Variant& variant = job.variants.front();
  std::string text = absl::StrCat(variant.request.op, ", ", Figure(100 * job.weight / total_weight),
                                  "% of requests:");
  for (const auto& [name, tensor] : variant.plain.inputs) {
    absl::StrAppend(&text, " ", name, " ", tensor.spec());
  }
  return text;
}

// 0 in an open loop.
int MostConcurrent(const RunOptions& options) {
  return std::ranges::max(options.paces, {}, &Pace::concurrency).concurrency;
}

// Sends each request to each server once, which caches the weights and finds what cannot work.
absl::Status Prime(const Rig& rig) {
  for (const Server& server : rig.servers) {
    for (const Job& job : rig.jobs) {
      for (const Variant& variant : job.variants) {
        absl::StatusOr<Reply> reply =
            server.client->Run(variant.request, {.timeout = rig.options.timeout});
        ABSL_RETURN_IF_ERROR(
            WithContext(absl::StrCat(Quote(job.name), " on ", server.address), reply.status()));
        if (rig.options.check_fraction > 0) {
          rig.checker.Offer({&job, &variant, server.address, std::move(reply->outputs)});
        }
      }
    }
  }
  return absl::OkStatus();
}

absl::Status ShareTensors(const RunOptions& options, std::vector<Job>& jobs,
                          std::vector<Server>& servers) {
  if (options.sharing.memory == Memory::kSocket) return absl::OkStatus();
  for (Job& job : jobs) {
    for (Variant& variant : job.variants) {
      ABSL_ASSIGN_OR_RETURN(variant.output_specs, OutputSpecsOf(variant.plain));
    }
  }
  const int calls = MostConcurrent(options);
  for (Server& server : servers) {
    ABSL_ASSIGN_OR_RETURN(
        server.shared, SharedTraffic::Create(server.address, options.client, options.sharing, jobs,
                                             calls > 0 ? calls : options.driver.max_in_flight));
  }
  return absl::OkStatus();
}

void RunSteps(const Rig& rig, const RunOptions& options, Results& results) {
  int calls = MostConcurrent(options);
  if (calls == 0) {
    calls = std::min<int>(kOpenLoopWarmUpCalls * rig.servers.size(), rig.options.max_in_flight);
  }
  const Step warm_up =
      RunStep(rig, {.concurrency = calls, .warm_up = true}, absl::ToDoubleSeconds(options.warm_up));
  results.warm_up_checks = warm_up.checks;

  const double seconds = absl::ToDoubleSeconds(options.duration);
  const auto measure = [&](const Pace& pace) {
    const Step& step = results.steps.emplace_back(RunStep(rig, pace, seconds));
    const bool broken = step.faults.count > 0 && step.all.succeeded() == 0;
    return !step.interrupted && !broken && results.AllChecks().wrong.count == 0;
  };
  if (!results.p99_limit) {
    for (const Pace& pace : options.paces) {
      if (!measure(pace)) return;
    }
    return;
  }
  const Pace& first = options.paces.front();
  RateSearch search(first.open_loop() ? first.rate : warm_up.throughput(),
                    kFewestSearchRequests / seconds);
  while (search.next() && measure({.rate = *search.next(), .poisson = first.poisson})) {
    search.Record(results.steps.back().Sustains(*results.p99_limit));
  }
}

}  // namespace

absl::StatusOr<Results> RunLoad(const RunOptions& options) {
  Results results;
  if (options.p99_limit) results.p99_limit = absl::ToDoubleMilliseconds(*options.p99_limit);
  std::vector<Server> servers;
  ServerInfo info;
  for (const std::string& address : options.servers) {
    ABSL_RETURN_IF_ERROR(cli::CheckAddress(address));
    servers.push_back({address, std::make_unique<Client>(address, options.client)});
    ABSL_ASSIGN_OR_RETURN(info, servers.back().client->Describe({options.driver.timeout}));
    results.servers.push_back({address, absl::StrCat("deformd ", info.version, " on ", info.device,
                                                     ", ", info.device_model)});
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Job> jobs, MakeJobs(options.traffic, info, options.driver.seed,
                                                        options.driver.check_fraction > 0));
  double total_weight = 0;
  for (const Job& job : jobs) total_weight += job.weight;
  for (const Job& job : jobs) results.workloads.push_back({job.name, Describe(job, total_weight)});

  ABSL_RETURN_IF_ERROR(ShareTensors(options, jobs, servers));
  Checker checker;
  const Rig rig{servers, jobs, checker, options.driver};
  ABSL_RETURN_IF_ERROR(Prime(rig));
  if (options.on_ready) options.on_ready();
  RunSteps(rig, options, results);
  return results;
}

}  // namespace deformd::load

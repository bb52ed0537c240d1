#include "client/load/traffic.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/numbers.h>

#include "client/cli/cli.h"
#include "client/load/checker.h"
#include "client/workloads/workload.h"
#include "kernels/core/error.h"
#include "kernels/runtime/host_limits.h"

namespace deformd::load {
namespace {

struct Choice {
  Workload row;
  double weight = 1;
};

absl::StatusOr<Choice> Choose(const std::vector<Workload>& rows, std::string_view text) {
  // A row's name may itself hold '='.
  const absl::StatusOr<Workload> whole = FindWorkload(rows, text);
  const size_t equals = text.rfind('=');
  if (whole.ok()) return Choice{*whole};
  if (equals == std::string_view::npos) return whole.status();
  Choice choice;
  ABSL_ASSIGN_OR_RETURN(choice.row, FindWorkload(rows, text.substr(0, equals)));
  if (!absl::SimpleAtod(text.substr(equals + 1), &choice.weight) || std::isnan(choice.weight) ||
      choice.weight <= 0 || choice.weight > 1e12) {
    return InvalidArgument("--only is ", Quote(text),
                           ", expected a positive weight of at most 1e12");
  }
  return choice;
}

absl::StatusOr<std::vector<Choice>> ChooseRows(const TrafficOptions& options) {
  const bool presets = options.workloads_file.empty();
  ABSL_ASSIGN_OR_RETURN(const std::vector<Workload> rows,
                        presets ? PresetWorkloads() : ReadWorkloads(options.workloads_file));
  std::vector<Choice> choices;
  for (const std::string& text : options.only) {
    ABSL_ASSIGN_OR_RETURN(choices.emplace_back(), Choose(rows, text));
  }
  if (options.only.empty() && !presets) {
    if (rows.empty()) return InvalidArgument(options.workloads_file, " has no workloads");
    for (const Workload& row : rows) choices.push_back({row});
  }
  return choices;
}

// Adds variants to jobs, within half of the memory that this process may use.
class JobBuilder {
 public:
  JobBuilder(const ServerInfo& server, bool with_expected)
      : server_(server), with_expected_(with_expected) {}

  absl::Status Add(HostRequest plain, Job& job) {
    ABSL_ASSIGN_OR_RETURN(Request request, server_.WithHandles(plain));
    if (!job.variants.empty()) {
      const Variant& first = job.variants.front();
      request.weights = first.request.weights;
      for (const auto& [name, handle] : request.weights) {
        plain.inputs[name] = first.plain.inputs.at(name);
      }
    }
    ByName<HostTensor> expected;
    if (with_expected_) {
      ABSL_ASSIGN_OR_RETURN(expected, RunOnCpu(plain));
    }
    bytes_left_ -= BytesOf(plain.inputs) + BytesOf(expected);
    if (bytes_left_ < 0) {
      return InvalidArgument("the requests take over half of this process's memory; choose fewer ",
                             "with --only or --variants");
    }
    job.variants.push_back({std::move(request), std::move(plain), std::move(expected)});
    return absl::OkStatus();
  }

 private:
  const ServerInfo& server_;
  const bool with_expected_;
  int64_t bytes_left_ = ReadHostLimits().memory_bytes / 2;
};

}  // namespace

absl::StatusOr<std::vector<Job>> MakeJobs(const TrafficOptions& options, const ServerInfo& server,
                                          uint64_t seed, bool with_expected) {
  WorkloadOptions form{.dtype = DTypeNamed(options.dtype),
                       .channels_last = options.channels_last,
                       .backward = options.backward};
  if (!options.dtype.empty() && !form.dtype) {
    return InvalidArgument("--dtype is ", Quote(options.dtype),
                           ", expected a type such as float16");
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Choice> choices, ChooseRows(options));
  JobBuilder builder(server, with_expected);
  std::vector<Job> jobs;
  for (const auto& [row, weight] : choices) {
    Job& job = jobs.emplace_back(Job{row.name, weight});
    for (int variant = 0; variant < options.variants; ++variant) {
      form.seed = seed + variant;
      ABSL_ASSIGN_OR_RETURN(HostRequest request, MakeRequest(row, form));
      ABSL_RETURN_IF_ERROR(
          WithContext("workload " + Quote(row.name), builder.Add(std::move(request), job)));
    }
  }
  if (!options.op.empty()) {
    ABSL_ASSIGN_OR_RETURN(HostRequest request,
                          cli::ReadRequest(options.op, options.inputs, options.attributes));
    ABSL_RETURN_IF_ERROR(builder.Add(std::move(request), jobs.emplace_back(Job{options.op})));
  }
  return jobs;
}

}  // namespace deformd::load

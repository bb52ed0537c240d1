#include <algorithm>
#include <fstream>
#include <iostream>

#include <CLI/CLI.hpp>
#include <absl/log/initialize.h>
#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

#include "kernels/core/error.h"
#include "kernels/core/version.h"
#include "tests/bench/benchmark.h"
#include "tests/bench/report.h"

namespace deformd::bench {
namespace {

struct Options {
  std::string workloads;
  std::vector<std::string> only;
  std::string op;
  std::vector<std::string> dtypes;
  std::vector<std::string> layouts = {"nchw"};
  std::vector<std::string> offsets;
  std::string direction = "forward";
  std::string device = "auto";
  int threads = 0;
  int plan_as = 0;
  bool avx2 = false;
  Settings settings;
  std::string json;
};

void Declare(CLI::App& app, Options& options) {
  std::vector<std::string> dtypes;
  dtypes.reserve(kDTypes.size());
  for (const DTypeInfo& info : kDTypes) dtypes.emplace_back(info.name);
  app.set_version_flag("--version", absl::StrCat("deformd-bench ", Version()));
  app.add_option("--workloads", options.workloads, "A JSON list of rows. Default: the presets");
  app.add_option("--only", options.only, "Only the rows with these names");
  app.add_option("--op", options.op,
                 "Only this operator's rows. deform_conv2d_pack takes those of deform_conv2d too");
  app.add_option("--offsets", options.offsets, "Patterns for the convolutions. Default: the row's")
      ->check(CLI::IsMember(
          std::vector<std::string>(std::begin(kOffsetPatterns), std::end(kOffsetPatterns))));
  app.add_option("--dtype", options.dtypes, "Default: the row's type, else float32")
      ->check(CLI::IsMember(dtypes));
  app.add_option("--json", options.json, "Writes the results to this file");
  app.add_option("--threads", options.threads, "For CPU kernels. Default: all that may be used")
      ->check(CLI::Range(1, 4096));
  app.add_option("--plan-as", options.plan_as,
                 "Picks paths as for a GPU of this compute capability, such as 80")
      ->check(CLI::Range(75, 999));
  app.add_flag("--avx2", options.avx2, "Keeps CPU kernels from using AVX-512");
  app.add_option_function<int>(
         "--slice-mib", [&](int mib) { options.settings.slice_bytes = int64_t{mib} << 20; },
         "The scratch memory that a slice aims for")
      ->check(CLI::Range(1, 1 << 20))
      ->default_str(absl::StrCat(options.settings.slice_bytes >> 20));

  app.option_defaults()->always_capture_default();
  app.add_option("--device", options.device, "cpu, cuda, cuda:N or auto");
  app.add_option("--layout", options.layouts)->check(CLI::IsMember({"nchw", "nhwc"}));
  app.add_option("--direction", options.direction)->check(CLI::IsMember({"forward", "backward"}));
  app.add_option("--path", options.settings.paths, "Paths to force; auto is the plan's choice");
  app.add_option("--repeats", options.settings.repeats,
                 "Timed runs after the first. With 0 each row runs once, as a profiler wants")
      ->check(CLI::Range(0, 1'000'000));
}

// A convolution's row for each pattern, named after both. Other rows stay as they are.
std::vector<Workload> WithOffsets(const std::vector<Workload>& rows,
                                  const std::vector<std::string>& patterns) {
  std::vector<Workload> varied;
  for (const Workload& row : rows) {
    if (patterns.empty() || !row.op.starts_with("deform_conv2d")) {
      varied.push_back(row);
      continue;
    }
    for (const std::string& pattern : patterns) {
      const Workload renamed = WithField(row, "name", absl::StrCat(row.name, "/", pattern));
      varied.push_back(WithField(renamed, "offsets", pattern));
    }
  }
  return varied;
}

absl::StatusOr<std::vector<Workload>> ChooseRows(const Options& options) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Workload> rows, options.workloads.empty()
                                                        ? PresetWorkloads()
                                                        : ReadWorkloads(options.workloads));
  for (const std::string& name : options.only) {
    ABSL_RETURN_IF_ERROR(FindWorkload(rows, name).status());
  }
  for (Workload& row : rows) {
    if (options.op == "deform_conv2d_pack" && row.op == "deform_conv2d") {
      row = WithField(row, "op", options.op);
    }
  }
  std::erase_if(rows, [&](const Workload& row) {
    return (!options.op.empty() && row.op != options.op) ||
           (!options.only.empty() && std::ranges::count(options.only, row.name) == 0);
  });
  if (rows.empty()) return InvalidArgument("no row matches these options");
  return WithOffsets(rows, options.offsets);
}

std::vector<Case> CasesOf(const std::vector<Workload>& rows, const Options& options) {
  std::vector<std::optional<DType>> dtypes;
  std::ranges::transform(options.dtypes, std::back_inserter(dtypes), DTypeNamed);
  if (dtypes.empty()) dtypes.emplace_back();
  std::vector<Case> cases;
  for (const Workload& row : rows) {
    for (const std::optional<DType> dtype : dtypes) {
      for (const std::string& layout : options.layouts) {
        cases.push_back({row, {dtype, layout == "nhwc", options.direction == "backward"}});
      }
    }
  }
  return cases;
}

absl::Status LimitToAvx2() {
  // Highway gives better targets lower bits.
  hwy::DisableTargets(HWY_AVX2 - 1);
  if (dnnl_set_max_cpu_isa(dnnl_cpu_isa_avx2) == dnnl_success) return absl::OkStatus();
  return absl::InternalError("oneDNN could not be limited to AVX2");
}

absl::Status Write(const std::string& path, std::string_view text) {
  std::ofstream file(path);
  if (file << text << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write " + path);
}

absl::Status Run(const Options& options) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Workload> rows, ChooseRows(options));
  if (options.avx2) {
    ABSL_RETURN_IF_ERROR(LimitToAvx2());
  }
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Device> device,
      OpenDevice(options.device, {.threads = options.threads, .plan_as = options.plan_as}));

  std::cout << options.direction << " on " << device->info().id << ", " << device->info().model
            << "\n"
            << TableHeading();
  std::vector<Measurement> measurements;
  Measure(*device, CasesOf(rows, options), options.settings, [&](const Measurement& measurement) {
    std::cout << TableLine(measurement) << std::flush;
    measurements.push_back(measurement);
  });
  if (!options.json.empty()) {
    ABSL_RETURN_IF_ERROR(Write(options.json, ToJson(measurements)));
  }

  if (std::ranges::all_of(measurements, &Measurement::skipped)) {
    return absl::UnimplementedError("every row was skipped");
  }
  const int64_t failed = std::ranges::count_if(measurements, &Measurement::failed);
  if (failed == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(failed, " of ", measurements.size(), " runs failed"));
}

}  // namespace
}  // namespace deformd::bench

int main(int argc, char** argv) try {
  absl::InitializeLog();
  CLI::App app("Times the kernels, and checks a sample of each run against the reference.");
  deformd::bench::Options options;
  deformd::bench::Declare(app, options);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = deformd::bench::Run(options);
  if (!status.ok()) std::cerr << "deformd-bench: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "deformd-bench: " << error.what() << "\n";
  return 1;
}

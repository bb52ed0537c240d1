// deformd-load: puts load on servers, checks their replies and reports what it measured.

#include <cmath>
#include <csignal>
#include <iostream>

#include <CLI/CLI.hpp>
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/strings/str_join.h>
#include <unistd.h>

#include "client/cli/cli.h"
#include "client/cli/credential_flags.h"
#include "client/files/staged_file.h"
#include "client/load/report.h"
#include "client/load/run.h"
#include "kernels/core/error.h"
#include "kernels/core/version.h"
#include "kernels/runtime/heap.h"

namespace deformd::load {
namespace {

constexpr int kMaxCalls = 1 << 16;
constexpr std::string_view kClearLine = "\r\033[K";

std::atomic<bool> interrupt = false;

struct Flags {
  RunOptions run;
  CredentialOptions credentials;
  std::vector<int> concurrencies = {1};
  std::vector<double> rates;
  std::string arrivals = "constant";
  std::string memory = "socket";
  std::string json;
  std::string html;
};

// Adds options under one heading of the help.
struct Group {
  template <typename T>
  CLI::Option* Add(const char* name, T& value, const char* form, const char* help) {
    return app.add_option(name, value, help)->option_text(form)->group(title);
  }

  template <typename T>
  CLI::Option* AddTime(const char* name, T& time, absl::Duration least, const char* help) {
    const auto parse = [name, &time, least](const std::string& text) {
      absl::Duration parsed;
      if (!absl::ParseDuration(text, &parsed) || parsed < least || parsed > absl::Hours(1000)) {
        throw CLI::ValidationError(absl::StrCat(name, " is ", Quote(text),
                                                ", expected a time such as 500ms or 10s, from ",
                                                absl::FormatDuration(least), " to 1000h"));
      }
      time = parsed;
    };
    return app.add_option_function<std::string>(name, parse, help)
        ->option_text("TIME")
        ->group(title);
  }

  CLI::App& app;
  std::string title;
};

void AddTrafficFlags(CLI::App& app, TrafficOptions& traffic) {
  Group group{app, "What to send"};
  group.Add("--workloads", traffic.workloads_file, "FILE", "A JSON list of layers [the presets]");
  group.Add("--only", traffic.only, "NAME[=WEIGHT],...", "The layers to mix [all of FILE's]")
      ->delimiter(',');
  group.Add("--dtype", traffic.dtype, "TYPE", "Their element type [each layer's, else float32]");
  app.add_flag("--channels-last", traffic.channels_last, "Use NHWC")->group(group.title);
  app.add_flag("--backward", traffic.backward, "Send their backward passes")->group(group.title);
  group.Add("--variants", traffic.variants, "N", "Different inputs for each layer [2]")
      ->check(CLI::Range(1, 1024));
  CLI::Option* op = group.Add("--op", traffic.op, "OP", "An operator to run on your own tensors");
  group.Add("--in", traffic.inputs, "NAME=FILE[:KEY]", "One of its inputs")->needs(op);
  group.Add("--attr", traffic.attributes, "NAME=VALUE", "One of its attributes")->needs(op);
}

void AddLoadFlags(CLI::App& app, Flags& flags) {
  RunOptions& run = flags.run;
  Group group{app, "How to send it"};
  group.Add("--server", run.servers, "ADDRESS",
            "HOST:PORT or unix:PATH; repeatable [127.0.0.1:8001]");
  CLI::Option* closed =
      group.Add("--concurrency", flags.concurrencies, "N,...", "Closed loop: calls in flight [1]");
  closed->delimiter(',')->check(CLI::Range(1, kMaxCalls));
  group.Add("--rate", flags.rates, "R,...", "Open loop: requests a second")
      ->delimiter(',')
      ->excludes(closed);
  group.Add("--arrivals", flags.arrivals, "KIND", "Open loop: constant or poisson [constant]")
      ->check(CLI::IsMember({"constant", "poisson"}));
  group
      .AddTime("--p99-limit", run.p99_limit, absl::Microseconds(1),
               "Search for the highest rate with this p99")
      ->excludes(closed);
  group.AddTime("--duration", run.duration, absl::Milliseconds(1), "Of each step [10s]");
  group.AddTime("--warmup", run.warm_up, absl::ZeroDuration(), "Before the first step [1s]");
  group.AddTime("--timeout", run.driver.timeout, absl::Microseconds(1), "For each call [30s]");
  group.Add("--max-in-flight", run.driver.max_in_flight, "N", "Open loop: calls at once [256]")
      ->check(CLI::Range(1, kMaxCalls));
  group.Add("--connections", run.client.connections, "N", "The most to each server [4]")
      ->check(CLI::Range(1, 1024));
  group
      .Add("--memory", flags.memory, "KIND",
           "Where tensors travel: socket, system or cuda [socket]")
      ->check(CLI::IsMember({"socket", "system", "cuda"}));
  group.Add("--cuda-device", run.sharing.cuda_device, "N", "The GPU for --memory cuda [0]");
  group.Add("--seed", run.driver.seed, "N", "For inputs, the mix and arrivals [1]");

  group.title = "Results";
  group.Add("--check", run.driver.check_fraction, "SHARE", "Of replies to check, 0 to 1 [0.05]");
  group.Add("--json", flags.json, "FILE", "Write the figures as JSON");
  group.Add("--html", flags.html, "FILE", "Write a report with plots");
}

// Checks the flags against each other, and turns them into steps.
absl::Status Complete(Flags& flags) {
  RunOptions& run = flags.run;
  if (run.traffic.only.empty() && run.traffic.workloads_file.empty() && run.traffic.op.empty()) {
    return InvalidArgument("nothing to send, expected --only NAME, --workloads FILE or --op OP");
  }
  if (const double share = run.driver.check_fraction; std::isnan(share) || share < 0 || share > 1) {
    return InvalidArgument("--check is ", share, ", expected 0 to 1");
  }
  if (flags.memory == "system") run.sharing.memory = Memory::kSystem;
  if (flags.memory == "cuda") run.sharing.memory = Memory::kCuda;
  const bool poisson = flags.arrivals == "poisson";
  for (const double rate : flags.rates) {
    if (std::isnan(rate) || rate <= 0 || rate > kMaxRate) {
      return InvalidArgument("--rate is ", rate, ", expected above 0 and at most ", kMaxRate);
    }
    run.paces.push_back({.rate = rate, .poisson = poisson});
  }
  if (run.p99_limit) {
    if (run.paces.size() > 1) return InvalidArgument("a search starts from one --rate, not a list");
    if (run.paces.empty()) run.paces.push_back({.poisson = poisson});
  } else if (run.paces.empty()) {
    if (poisson) return InvalidArgument("--arrivals needs --rate or --p99-limit");
    for (const int calls : flags.concurrencies) run.paces.push_back({.concurrency = calls});
  }
  ABSL_ASSIGN_OR_RETURN(run.client.credentials, Credentials::Load(flags.credentials));
  // A bad path should not cost a whole run.
  for (const std::string& path : {flags.json, flags.html}) {
    if (path.empty()) continue;
    ABSL_RETURN_IF_ERROR(WithContext(path, StagedFile::Create(path).status()));
  }
  return absl::OkStatus();
}

absl::Status Save(const std::string& path, std::string_view text) {
  if (path.empty()) return absl::OkStatus();
  const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
  const absl::StatusOr<std::unique_ptr<StagedFile>> file = StagedFile::Create(path);
  absl::Status status = file.ok() ? (*file)->Write({&bytes, 1}) : file.status();
  if (status.ok()) status = (*file)->Commit();
  return WithContext(path, status);
}

// The first signal ends the run with its reports, and a second ends the process.
void CatchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupt = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

absl::Status Execute(Flags& flags, std::string_view command) {
  ABSL_RETURN_IF_ERROR(Complete(flags));
  const auto show = [on_terminal = isatty(STDERR_FILENO)](std::string_view line) {
    // Wrapping is off meanwhile, since only one row can be cleared.
    if (on_terminal) std::cerr << absl::StrCat(kClearLine, "\033[?7l", line, "\033[?7h");
  };
  flags.run.on_ready = CatchInterrupts;
  flags.run.driver.interrupt = &interrupt;
  flags.run.driver.on_progress = [&](const Step& step) { show(ProgressLine(step)); };
  show("Preparing the requests");
  const absl::StatusOr<Results> results = RunLoad(flags.run);
  show("");
  ABSL_RETURN_IF_ERROR(results.status());

  absl::Status status = Save(flags.json, JsonReport(*results));
  status.Update(Save(flags.html, HtmlReport(*results, command)));
  if (!(std::cout << TextReport(*results) << std::flush)) {
    status.Update(absl::UnknownError("cannot write to standard output"));
  }
  if (const auto failure = results->Failure()) status.Update(absl::UnknownError(*failure));
  return status;
}

int Fail(std::string_view message) { return cli::Fail("deformd-load", message); }

int Main(int argc, char** argv) {
  CLI::App app("Puts load on deformd servers, checks their replies and reports.", "deformd-load");
  app.set_version_flag("--version", absl::StrCat("deformd-load ", Version()));
  app.footer("A list of concurrencies or rates is a sweep, with one step for each.");
  Flags flags;
  AddTrafficFlags(app, flags.run.traffic);
  AddLoadFlags(app, flags);
  cli::AddCredentialFlags(app, flags.credentials);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  }

  // gRPC logs some failures that it also returns.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  KeepFreedHeapMemory();
  const absl::Status status = Execute(flags, absl::StrJoin(argv, argv + argc, " "));
  return status.ok() ? 0 : Fail(status.message());
}

}  // namespace
}  // namespace deformd::load

int main(int argc, char** argv) try {
  return deformd::load::Main(argc, argv);
} catch (const std::bad_alloc&) {
  return deformd::load::Fail("the requests need more memory than this process can have");
} catch (const std::exception& error) {
  return deformd::load::Fail(error.what());
}

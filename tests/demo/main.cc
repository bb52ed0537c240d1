// deformd-demo: starts a server, runs a real layer through it, checks the result and times it.

#include <cstdio>

#include <CLI/CLI.hpp>
#include <absl/strings/str_format.h>

#include "client/cli/cli.h"
#include "client/client.h"
#include "client/workloads/workload.h"
#include "kernels/core/error.h"
#include "kernels/core/tolerance.h"
#include "kernels/core/version.h"
#include "tests/demo/round.h"
#include "tests/e2e/server_process.h"
#include "tests/reference/reference.h"

namespace deformd::demo {
namespace {

constexpr int64_t kCheckedValues = 4096;

struct Flags {
  std::string device = "auto";
  std::string workload = "resnet50-c4";
  std::optional<std::string> dtype;
  std::vector<int> clients = {1, 16};
  double seconds = 1.5;
};

absl::StatusOr<HostRequest> MakeLayer(const Flags& flags) {
  ABSL_ASSIGN_OR_RETURN(const Workload workload, FindWorkload(PresetWorkloads(), flags.workload));
  const std::optional<DType> dtype = DTypeNamed(flags.dtype.value_or(""));
  if (flags.dtype && !dtype) {
    return InvalidArgument("--dtype is ", Quote(*flags.dtype), ", expected a type such as float16");
  }
  return MakeRequest(workload, {.dtype = dtype});
}

absl::Status Check(const HostRequest& layer, const Reply& reply) {
  const absl::StatusOr<double> error = reference::Check(layer, reply.outputs, kCheckedValues);
  ABSL_RETURN_IF_ERROR(WithContext("wrong result", error.status()));
  double tolerance = 0;
  for (const auto& [name, tensor] : reply.outputs) {
    absl::PrintF("          %s %v\n", name, tensor.spec());
    tolerance = std::max(tolerance, ToleranceOf(tensor.dtype()));
  }
  absl::PrintF("Correct   relative error %.1e against a float64 reference; the tolerance is %.1e\n",
               *error, tolerance);
  return absl::OkStatus();
}

absl::Status Time(const Flags& flags, const std::string& address, const Request& request,
                  const Reply& checked) {
  absl::PrintF(
      "\nClients  Requests/s  Round trip     Queue    Upload   Compute  Download  Batch\n");
  for (const int clients : flags.clients) {
    ABSL_ASSIGN_OR_RETURN(const Round round, RunRound(address, request, checked.outputs, clients,
                                                      absl::Seconds(flags.seconds)));
    const auto ms = absl::ToDoubleMilliseconds;
    absl::PrintF("%7d  %10.1f  %10.2f  %8.2f  %8.2f  %8.2f  %8.2f  %5.1f\n", clients,
                 round.requests_per_second, ms(round.round_trip), ms(round.queue), ms(round.upload),
                 ms(round.compute), ms(round.download), round.batch_size);
  }
  absl::PrintF("\nTimes are means, in milliseconds. Every reply had the checked result's bits.\n");
  return absl::OkStatus();
}

absl::Status Demonstrate(const Flags& flags) {
  ABSL_ASSIGN_OR_RETURN(const HostRequest layer, MakeLayer(flags));
  ABSL_ASSIGN_OR_RETURN(const ServerProcess server, ServerProcess::Start({.device = flags.device}));
  {
    Client client(server.address);
    ABSL_ASSIGN_OR_RETURN(const ServerInfo info, client.Describe());
    absl::PrintF("Server    deformd %s at %s\n", info.version, server.address);
    absl::PrintF("Device    %s (%s)\n", info.device, info.device_model);
    absl::PrintF("Layer     %s: %s\n", flags.workload, layer.op);
    absl::PrintF("          input  %v\n", layer.inputs.at("input").spec());

    ABSL_ASSIGN_OR_RETURN(const Request request, info.WithHandles(layer));
    ABSL_ASSIGN_OR_RETURN(const Reply reply, client.Run(request));
    ABSL_RETURN_IF_ERROR(Check(layer, reply));
    ABSL_RETURN_IF_ERROR(Time(flags, server.address, request, reply));
  }
  return server.Stop().status();
}

int Fail(std::string_view message) { return cli::Fail("deformd-demo", message); }

int Main(int argc, char** argv) {
  CLI::App app("Runs a real layer through a local server, checks it and times it.", "deformd-demo");
  app.set_version_flag("--version", absl::StrCat("deformd-demo ", Version()));
  Flags flags;
  app.add_option("--device", flags.device, "auto, cpu, cuda or cuda:N [auto]")->option_text("NAME");
  app.add_option("--workload", flags.workload, "A preset layer [resnet50-c4]")->option_text("NAME");
  app.add_option("--dtype", flags.dtype, "float16, bfloat16, float32 or float64 [float32]")
      ->option_text("TYPE");
  app.add_option("--clients", flags.clients, "Concurrent clients in each round [1,16]")
      ->delimiter(',')
      ->check(CLI::Range(1, 256))
      ->option_text("N,...");
  app.add_option("--seconds", flags.seconds, "The length of a round [1.5]")
      ->check(CLI::Range(0.0, 600.0))
      ->option_text("S");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ExtrasError&) {
    return Fail(Quote(app.remaining(/*recurse=*/true).front()) + " is not expected; see --help");
  }
  setlinebuf(stdout);
  const absl::Status status = Demonstrate(flags);
  return status.ok() ? 0 : Fail(status.message());
}

}  // namespace
}  // namespace deformd::demo

int main(int argc, char** argv) try {
  return deformd::demo::Main(argc, argv);
} catch (const std::exception& error) {
  return deformd::demo::Fail(error.what());
}

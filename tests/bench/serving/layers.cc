// Layers of real models: over CUDA IPC, against the Python server, and under overload.

#include <iostream>

#include <absl/strings/ascii.h>

#include "client/workloads/workload.h"
#include "kernels/core/error.h"
#include "tests/bench/serving/measures.h"
#include "tests/bench/serving/target.h"
#include "tests/bench/stopwatch.h"
#include "tests/support/device_batch.h"

namespace deformd::bench {
namespace {

constexpr double kMiB = 1 << 20;

absl::StatusOr<load::Job> LayerJob(const Setup& setup, std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const Workload layer, FindWorkload(PresetWorkloads(), name));
  const DType dtype = setup.on_gpu() ? DType::kFloat16 : DType::kFloat32;
  ABSL_ASSIGN_OR_RETURN(const HostRequest request, MakeRequest(layer, {dtype}));
  return JobOf(request);
}

// Back to back on one stream, with nothing to wait for.
absl::StatusOr<double> KernelRate(Device& device, const HostRequest& request) {
  constexpr int kLaunches = 50;
  ABSL_ASSIGN_OR_RETURN(const auto batch, DeviceBatch::Create(device, {&request, 1}));
  ABSL_ASSIGN_OR_RETURN(const Timing timing, Time(device, batch->stream(), 5, [&] {
                          absl::Status status;
                          for (int launch = 0; launch < kLaunches; ++launch)
                            status.Update(batch->Enqueue());
                          return status;
                        }));
  return 1e6 * kLaunches / timing.median_microseconds;
}

absl::Status Skip(std::string_view what, std::string_view why) {
  std::cout << "| " << what << " | skipped: " << why << " | | | |\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureCudaIpc(const Setup& setup) {
  const Row row{"`bevformer-c4` over CUDA IPC", "requests/s", "the kernel alone", 0.8};
  if (!setup.on_gpu()) return Skip(row.what, "it needs a GPU");
  ABSL_ASSIGN_OR_RETURN(const auto device, OpenDevice(setup.device));
  ABSL_ASSIGN_OR_RETURN(load::Job job, LayerJob(setup, "bevformer-c4"));
  ABSL_ASSIGN_OR_RETURN(const double kernel_rate, KernelRate(*device, job.variants.front().plain));
  ABSL_ASSIGN_OR_RETURN(
      const ServerProcess server,
      ServerProcess::Start({.device = setup.device, .more_arguments = {"--cuda-ipc"}}));
  ABSL_ASSIGN_OR_RETURN(const auto target,
                        Target::Connect(server.address, std::move(job),
                                        {{}, 16, load::Memory::kCuda, device->info().ordinal}));
  return Compare(
      row, setup.rounds, [&] { return target->RequestsPerSecond(setup.seconds); },
      [&] { return kernel_rate; });
}

absl::Status MeasureAgainstPython(const Setup& setup) {
  // The heap settings that deformd gives itself.
  ABSL_ASSIGN_OR_RETURN(const auto python, Process::Start("baseline-server", {setup.device},
                                                          {"MALLOC_MMAP_THRESHOLD_=33554432",
                                                           "MALLOC_TRIM_THRESHOLD_=268435456",
                                                           "MALLOC_TOP_PAD_=16777216"}));
  const std::string address(absl::StripAsciiWhitespace(python->ReadLine()));
  if (address.empty()) {
    std::cerr << python->Wait().err;
    return Skip("Against Python", "python3 needs grpcio, protobuf and torchvision");
  }
  ABSL_ASSIGN_OR_RETURN(const ServerProcess server, ServerProcess::Start({setup.device}));
  for (const char* name : {"resnet50-c4", "centernet-deep"}) {
    ABSL_ASSIGN_OR_RETURN(const load::Job job, LayerJob(setup, name));
    Target::Options options{.client = {8}, .calls = setup.on_gpu() ? 32 : 4};
    // First, while the weights still travel: the baseline cannot ask for them.
    Target::Options unary = options;
    unary.client.max_message_bytes = INT32_MAX;
    unary.check = !setup.on_gpu();  // torchvision's float16 is outside our tolerance.
    ABSL_ASSIGN_OR_RETURN(const auto theirs, Target::Connect(address, job, unary));
    ABSL_ASSIGN_OR_RETURN(const auto ours, Target::Connect(server.address, job, options));
    ABSL_RETURN_IF_ERROR(Compare(
        {absl::StrCat("`", name, "` over TCP"), "requests/s", "Python", 3}, setup.rounds,
        [&] { return ours->RequestsPerSecond(setup.seconds); },
        [&] { return theirs->RequestsPerSecond(setup.seconds); }));
  }
  return absl::OkStatus();
}

absl::Status MeasureOverload(const Setup& setup) {
  const std::string_view name = "resnet50-c4";
  // The smallest pool for which the bound allows arriving messages half as much again.
  constexpr int kPoolMiB = 512;
  ABSL_ASSIGN_OR_RETURN(
      const ServerProcess server,
      ServerProcess::Start({.device = setup.device,
                            .more_arguments = {"--host-memory", absl::StrCat(kPoolMiB, "MiB"),
                                               "--max-message", "16MiB"}}));
  ABSL_ASSIGN_OR_RETURN(load::Job job, LayerJob(setup, name));
  ABSL_RETURN_IF_ERROR(Client(server.address).Run(job.variants.front().request).status());
  const double at_rest = static_cast<double>(server.process->PeakMemory()) / kMiB;
  ABSL_ASSIGN_OR_RETURN(const auto target, Target::Connect(server.address, job, {{8}, 8}));
  const auto rate_at = [&](const load::Pace& pace) -> absl::StatusOr<double> {
    ABSL_ASSIGN_OR_RETURN(const load::Step step, target->Run(pace, setup.seconds));
    return step.throughput();
  };
  double peak = 0;
  int best_calls = 0;
  for (const int calls : {4, 8, 16}) {
    ABSL_ASSIGN_OR_RETURN(const double rate, rate_at({calls}));
    if (rate > peak) best_calls = calls;
    peak = std::max(peak, rate);
  }
  ABSL_RETURN_IF_ERROR(Compare(
      {absl::StrCat("`", name, "` offered at 3 times its peak"), "requests/s", "peak", 0.9},
      setup.rounds, [&] { return rate_at({.rate = 3 * peak}); },
      [&] { return rate_at({best_calls}); }));
  const auto print_memory = [&](const std::string& what) {
    Print({what, "MiB", "bound", 1, /*lower_is_better=*/true},
          static_cast<double>(server.process->PeakMemory()) / kMiB, at_rest + 1.5 * kPoolMiB);
  };
  print_memory("Its peak resident memory");

  // As stock clients do, which gRPC buffers before the server can refuse them.
  ABSL_ASSIGN_OR_RETURN(const auto whole,
                        Target::Connect(server.address, std::move(job),
                                        {{.connections = 8, .max_message_bytes = INT32_MAX}}));
  ABSL_ASSIGN_OR_RETURN(const load::Step flood, whole->Run({128}, setup.seconds));
  print_memory(absl::StrCat("The same after 128 calls at once in whole messages: ",
                            flood.all.succeeded(), " served, ", flood.all.failed, " refused"));
  ABSL_RETURN_IF_ERROR(
      Client(server.address).Describe({.retry_for = absl::ZeroDuration()}).status());
  return server.Stop().status();
}

}  // namespace deformd::bench

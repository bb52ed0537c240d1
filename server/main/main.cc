// deformd: serves the operators of one device until SIGTERM or SIGINT.

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log.h>
#include <absl/time/clock.h>

#include "kernels/core/error.h"
#include "server/main/flags.h"
#include "server/metrics/exporter.h"

namespace deformd::server {
namespace {

// Threads inherit the mask, so this comes before any is started.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void WarnIfExposed(std::string_view address) {
  if (IsLocal(address)) return;
  LOG(WARNING) << address << " is beyond loopback, with no authentication or encryption: anyone "
               << "who can reach it can use it";
}

// Nothing interrupts a running slice, or gRPC's write to a frozen client on a Unix socket.
void ExitAfter(absl::Duration wait) {
  std::thread([wait] {
    absl::SleepFor(wait);
    std::cerr << "deformd: a kernel or a frozen client has held up the stop for " << wait << "\n";
    std::_Exit(1);
  }).detach();
}

absl::Status Serve(const Flags& flags) {
  const sigset_t stop_signals = BlockStopSignals();
  ABSL_ASSIGN_OR_RETURN(const auto device, OpenDevice(flags.device, flags.device_options));
  Metrics metrics;
  ABSL_ASSIGN_OR_RETURN(const auto engine, Engine::Create(*device, metrics, flags.engine));
  ABSL_ASSIGN_OR_RETURN(const auto exporter,
                        Exporter::Start(flags.metrics_address, metrics, *engine));
  ABSL_ASSIGN_OR_RETURN(const auto server, RpcServer::Start(*engine, flags.rpc));

  WarnIfExposed(server->address());
  WarnIfExposed(exporter.address());
  LOG(INFO) << "serving on " << device->info().model << " with "
            << (engine->limits().budget_bytes >> 20) << " MiB for requests and "
            << (engine->limits().cache_bytes >> 20) << " MiB for cached tensors";
  std::cout << "deformd ready: listen=" << server->address() << " metrics=" << exporter.address()
            << " device=" << device->info().id << "\n"
            << std::flush;

  int signal = 0;
  sigwait(&stop_signals, &signal);
  LOG(INFO) << "stopping once accepted requests have finished";
  const absl::Duration grace = absl::Seconds(flags.drain_seconds);
  ExitAfter(grace + absl::Seconds(10));
  server->Drain(grace);
  return absl::OkStatus();
}

}  // namespace
}  // namespace deformd::server

int main(int argc, char** argv) {
  const auto parsed = deformd::server::ParseFlags(argc, argv);
  const auto* const flags = std::get_if<deformd::server::Flags>(&parsed);
  if (flags == nullptr) return *std::get_if<int>(&parsed);

  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  const absl::Status status = deformd::server::Serve(*flags);
  if (!status.ok()) std::cerr << "deformd: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

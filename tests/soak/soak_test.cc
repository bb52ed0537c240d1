// A long run of mixed requests leaves the server as it found it. DEFORMD_SOAK_REQUESTS says how
// many; the default is a few seconds' worth.

#include <atomic>
#include <thread>

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include "client/workloads/samples.h"
#include "kernels/core/error.h"
#include "tests/e2e/served_test.h"
#include "tests/reference/reference.h"
#include "tests/soak/mixed_client.h"

namespace deformd::soak {
namespace {

constexpr int kThreads = 4;
constexpr int kRounds = 10;
constexpr int kWarmUpRounds = 3;

// A shorter run is all warm-up, so it says nothing of growth.
constexpr int64_t kLongRun = 100'000;
constexpr double kMostGrowthMiB = 32;

class Soak : public ServedTest {
 protected:
  void SetUp() override {
    options.more_arguments = {
        "--cache",        "1MiB", "--device-memory", "2GiB", "--shared-memory",
        "--log-requests", "none", "--threads",       "1"};
    ServedTest::SetUp();
  }

  static int64_t Requests() {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
    if (const char* given = std::getenv("DEFORMD_SOAK_REQUESTS")) return std::stoll(given);
    return GetParam() == "cuda" ? kLongRun : 10'000;
  }

  absl::StatusOr<Case> Approve(const HostRequest& sample) {
    ABSL_ASSIGN_OR_RETURN(Request request, info.WithHandles(sample));
    ABSL_ASSIGN_OR_RETURN(Reply reply, client->Run(request));
    ABSL_RETURN_IF_ERROR(reference::Check(sample, reply.outputs, 256).status());
    return Case{std::move(request), std::move(reply.outputs)};
  }

  absl::StatusOr<Cases> MakeCases() {
    Cases cases;
    for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
      for (const HostRequest& sample : SampleRequests(dtype)) {
        absl::StatusOr<Case> approved = Approve(sample);
        if (absl::IsUnimplemented(approved.status())) continue;
        ABSL_ASSIGN_OR_RETURN(cases.small.emplace_back(), std::move(approved));
      }
    }
    const HostRequest layer = Convolution();
    ABSL_ASSIGN_OR_RETURN(cases.inference, Approve(layer));
    cases.inference.request = WithoutHandles(layer);
    ABSL_ASSIGN_OR_RETURN(cases.chunked, Approve(Convolution({.side = 224})));
    return cases;
  }

  // Its sockets close with chunks half sent, and without the cancellations that a client sends.
  void KillABusyClient() {
    const std::string rows = folder.Write(
        "rows.json", R"([{"name": "a", "op": "pad", "input": [1200000], "pads": [[1, 1]]}])");
    const auto pads = [&] { return Metrics()[R"(deformd_requests_total{op="pad",status="OK"})"]; };
    const double before = pads();
    ASSERT_OK_AND_ASSIGN(
        const auto load,
        Process::Start("deformd-load", {"--server", server.address, "--workloads", rows,
                                        "--concurrency", "2", "--check", "0"}));
    const absl::Time give_up = absl::Now() + absl::Minutes(1);
    while (pads() < before + 4) ASSERT_LT(absl::Now(), give_up);
  }

  // Gives the bytes in use beyond the caches, once that is none or after a long wait.
  double AwaitEmptyPools() const {
    const absl::Time give_up = absl::Now() + absl::Seconds(30);
    while (true) {
      auto now = Metrics();
      const auto beyond = [&](std::string_view pool, double cached) {
        return std::max(0.0,
                        now[absl::StrCat("deformd_pool_used_bytes{pool=\"", pool, "\"}")] - cached);
      };
      const auto held = [&](std::string_view cache) {
        constexpr int kBookkeepingBytes = 512;
        const std::string label = absl::StrCat("{cache=\"", cache, "\"}");
        return now["deformd_cache_used_bytes" + label] -
               kBookkeepingBytes * now["deformd_cache_entries" + label];
      };
      const double used =
          now.at("deformd_budget_used_bytes") + now.at("deformd_queue_depth") +
          beyond("device", held("packed")) +
          beyond("host", held("tensors") + (GetParam() == "cpu" ? held("packed") : 0));
      if (used == 0 || absl::Now() > give_up) return used;
    }
  }

  std::filesystem::path Proc(std::string_view name) const {
    return absl::StrCat("/proc/", server.process->pid(), "/", name);
  }

  double ResidentMiB() const {
    int64_t pages = 0;
    std::ifstream(Proc("statm")) >> pages >> pages;
    return static_cast<double>(pages * getpagesize()) / (1 << 20);
  }

  int64_t OpenFiles() const {
    return std::ranges::distance(std::filesystem::directory_iterator(Proc("fd")));
  }
};

TEST_P(Soak, MemoryStaysFlatAndThePoolsEmpty) {
  ASSERT_OK_AND_ASSIGN(const Cases cases, MakeCases());
  std::vector<std::unique_ptr<MixedClient>> clients(kThreads);
  for (int seed = 0; auto& mixed : clients) {
    mixed = std::make_unique<MixedClient>(server.address, cases, ++seed);
  }
  const int64_t files = OpenFiles();
  const absl::Time start = absl::Now();
  std::atomic<int64_t> sent = 0;
  std::vector<double> resident;
  for (int round = 1; round <= kRounds && !HasFailure(); ++round) {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (const auto& mixed : clients) {
      threads.emplace_back([&, goal = Requests() * round / kRounds] {
        while (sent < goal && !HasFailure()) sent += mixed->SendSome();
      });
    }
    threads.clear();
    KillABusyClient();
    EXPECT_EQ(AwaitEmptyPools(), 0);
    resident.push_back(ResidentMiB());
    absl::PrintF("%8d requests after %4.0f s: %.1f MiB resident, %d files open\n", sent.load(),
                 absl::ToDoubleSeconds(absl::Now() - start), resident.back(), OpenFiles());
    std::fflush(stdout);
  }
  std::map<std::string, int64_t> counts;
  for (const auto& mixed : clients) {
    for (const auto& [kind, count] : mixed->counts()) counts[kind] += count;
  }
  for (const auto& [kind, count] : counts) absl::PrintF("%8d %s\n", count, kind);

  // The clients' own connections, and a few that are closing.
  EXPECT_LE(OpenFiles(), files + int64_t{kThreads} * (ClientOptions().connections + 1) + 8);
  if (Requests() >= kLongRun && !HasFailure()) {
    const double warm = std::ranges::max(std::span(resident).first(kWarmUpRounds));
    EXPECT_LT(resident.back(), warm + kMostGrowthMiB);
  }
}

INSTANTIATE_TEST_SUITE_P(, Soak, DeviceNames(), DeviceName);

}  // namespace
}  // namespace deformd::soak

#include "tests/demo/round.h"

#include <algorithm>
#include <future>
#include <vector>

#include <absl/time/clock.h>

#include "client/client.h"
#include "kernels/core/error.h"

namespace deformd::demo {
namespace {

struct Sample {
  absl::Duration round_trip;
  Timing timing;
};

absl::StatusOr<std::vector<Sample>> RunClient(const std::string& address, const Request& request,
                                              const ByName<HostTensor>& expected, absl::Time end) {
  Client client(address);
  std::vector<Sample> samples;
  while (samples.empty() || absl::Now() < end) {
    const absl::Time start = absl::Now();
    ABSL_ASSIGN_OR_RETURN(const Reply reply, client.Run(request));
    samples.push_back({absl::Now() - start, reply.timing});
    if (reply.outputs != expected) {
      return absl::DataLossError("wrong result: a reply differs from the one that was checked");
    }
  }
  return samples;
}

Round Summarize(const std::vector<Sample>& samples, absl::Duration elapsed) {
  const auto count = static_cast<double>(samples.size());
  Round round{};
  round.requests_per_second = count / absl::ToDoubleSeconds(elapsed);
  for (const auto& [round_trip, timing] : samples) {
    round.round_trip += round_trip / count;
    round.queue += timing.queue / count;
    round.upload += timing.upload / count;
    round.compute += timing.compute / count;
    round.download += timing.download / count;
    round.batch_size += timing.batch_size / count;
  }
  return round;
}

}  // namespace

absl::StatusOr<Round> RunRound(const std::string& address, const Request& request,
                               const ByName<HostTensor>& expected, int clients,
                               absl::Duration length) {
  const absl::Time start = absl::Now();
  std::vector<std::future<absl::StatusOr<std::vector<Sample>>>> runs(clients);
  for (auto& run : runs) {
    run = std::async(std::launch::async, RunClient, address, request, expected, start + length);
  }
  std::vector<Sample> samples;
  for (auto& run : runs) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Sample> own, run.get());
    samples.insert(samples.end(), own.begin(), own.end());
  }
  return Summarize(samples, absl::Now() - start);
}

}  // namespace deformd::demo

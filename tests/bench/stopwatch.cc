#include "tests/bench/stopwatch.h"

#include <algorithm>
#include <vector>

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>

#include "tests/bench/spin.h"

namespace deformd::bench {
namespace {

// peers/stopwatch.py has the same figures.
constexpr int64_t kCacheFlushBytes = int64_t{256} << 20;
constexpr absl::Duration kSpinMargin = absl::Microseconds(300);
constexpr absl::Duration kMaxSpin = absl::Milliseconds(10);
constexpr int64_t kCyclesPerMicrosecond = 2000;

// Overwrites `flush`, then holds the stream for longer than queueing the work takes.
absl::Status HoldGpu(Stream& stream, const Buffer& flush, absl::Duration queueing) {
  ABSL_RETURN_IF_ERROR(stream.Fill(flush.data(), 0, flush.size()));
  [[maybe_unused]] const int64_t cycles =
      absl::ToInt64Microseconds(std::min(2 * queueing + kSpinMargin, kMaxSpin)) *
      kCyclesPerMicrosecond;
#ifdef DEFORMD_CUDA
  return Spin(stream, cycles);
#else
  return absl::UnimplementedError("this build has no CUDA");
#endif
}

}  // namespace

absl::StatusOr<Timing> Time(Device& device, Stream& stream, int repeats,
                            absl::FunctionRef<absl::Status()> enqueue) {
  const bool gpu = device.info().kind == DeviceKind::kCuda;
  ABSL_ASSIGN_OR_RETURN(const Buffer flush, device.Allocate(gpu ? kCacheFlushBytes : 0, stream));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Event> start, device.CreateEvent());
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Event> end, device.CreateEvent());

  std::vector<double> times;
  absl::Duration queueing;
  for (int run = 0; run <= repeats; ++run) {
    if (gpu && run > 0) {
      ABSL_RETURN_IF_ERROR(HoldGpu(stream, flush, queueing));
    }
    const absl::Time began = absl::Now();
    ABSL_RETURN_IF_ERROR(stream.Record(*start));
    ABSL_RETURN_IF_ERROR(enqueue());
    ABSL_RETURN_IF_ERROR(stream.Record(*end));
    queueing = absl::Now() - began;
    ABSL_RETURN_IF_ERROR(end->Synchronize());
    ABSL_ASSIGN_OR_RETURN(const absl::Duration elapsed, end->Since(*start));
    if (run > 0 || repeats == 0) times.push_back(absl::ToDoubleMicroseconds(elapsed));
  }
  std::ranges::sort(times);
  return Timing{(times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2, times.front()};
}

}  // namespace deformd::bench

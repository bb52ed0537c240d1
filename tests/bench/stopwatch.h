#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "kernels/runtime/device.h"

namespace deformd::bench {

struct Timing {
  double median_microseconds = 0;
  double min_microseconds = 0;
};

// Times the work that `enqueue` puts on `stream`, between two events, `repeats` times after one
// run to warm up. On a GPU each run starts with the L2 cache overwritten, and waits behind a spin
// kernel so that launching it costs nothing. With no repeats, gives the time of the first run.
absl::StatusOr<Timing> Time(Device& device, Stream& stream, int repeats,
                            absl::FunctionRef<absl::Status()> enqueue);

}  // namespace deformd::bench

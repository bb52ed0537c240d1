#pragma once

#include <cstdint>

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "kernels/runtime/stream.h"

namespace deformd {

// Equal only for work that queues the same launches with the same arguments.
using ReplayKey = absl::InlinedVector<uintptr_t, 16>;

// Queues `work` on a CUDA stream. Once its key has come a few times, a graph of it is kept and
// launched instead, which takes the host far less time than a dozen launches do.
//
// The process keeps a few hundred graphs. Work runs as it is if there is no room for another, if it
// has few launches, or if the stream is itself being captured.
absl::Status RunOrReplay(const ReplayKey& key, Stream& stream,
                         absl::FunctionRef<absl::Status(Stream&)> work);

}  // namespace deformd

#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>

namespace deformd {

// Calls body(task, thread) for each task below `tasks`, with `thread` below `threads`. Each
// thread starts on a run of neighbouring tasks and then helps the others, so a result must not
// depend on which one ran it.
void ParallelFor(int threads, int64_t tasks, absl::FunctionRef<void(int64_t, int)> body);

}  // namespace deformd

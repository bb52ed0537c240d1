#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "kernels/runtime/parallel.h"

namespace deformd::conv::cpu {

struct Interval {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

// Piece `index` when `count` things are dealt into `pieces` of nearly equal size.
inline Interval PieceOf(int64_t count, int64_t pieces, int64_t index) {
  return {count * index / pieces, count * (index + 1) / pieces};
}

// Block `index` when `count` things are cut into blocks of `size`, the last of which may be short.
inline Interval BlockOf(int64_t count, int64_t size, int64_t index) {
  return {index * size, std::min((index + 1) * size, count)};
}

// A thread's number, and memory of its own.
struct Worker {
  int thread;
  std::byte* workspace;
};

// A ParallelFor that gives the first error of its tasks.
inline absl::Status TryParallelFor(int threads, int64_t tasks,
                                   absl::FunctionRef<absl::Status(int64_t, int)> body) {
  std::mutex mutex;
  absl::Status first_error;
  ParallelFor(threads, tasks, [&](int64_t task, int thread) {
    const absl::Status status = body(task, thread);
    if (status.ok()) return;
    const std::scoped_lock lock(mutex);
    first_error.Update(status);
  });
  return first_error;
}

}  // namespace deformd::conv::cpu

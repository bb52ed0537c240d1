#include "kernels/runtime/parallel.h"

#include <omp.h>

namespace deformd {

// OpenMP, because oneDNN already brings its thread team.
void ParallelFor(int threads, int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) {
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (tasks > 1)
  for (int64_t task = 0; task < tasks; ++task) body(task, omp_get_thread_num());
}

}  // namespace deformd

#pragma once

#include <algorithm>

#include "kernels/core/host_types.h"
#include "kernels/ops/sampling/scatter.h"
#include "kernels/ops/steps.h"
#include "kernels/ops/wide.h"
#include "kernels/runtime/parallel.h"

namespace deformd::sampling {

// ParallelFor, for tasks too small to hand out one by one.
template <typename Body>
void ForEachInRuns(int threads, int64_t tasks, const Body& body) {
  constexpr int64_t kRun = 64;
  ParallelFor(threads, CeilDiv(tasks, kRun), [&](int64_t run, int /*thread*/) {
    for (int64_t task = run * kRun; task < std::min(tasks, (run + 1) * kRun); ++task) body(task);
  });
}

// One thread sums each plane, term after term, in float64.
template <typename View>
void ScatterOnCpu(const View& view, DType dtype, int threads, double* scratch) {
  const ScatterShape shape = view.scatter_shape();
  VisitFloating(dtype, [&]<typename T>(std::type_identity<T>) {
    ParallelFor(threads, shape.planes, [&](int64_t plane, int thread) {
      double* sums = scratch + int64_t{thread} * shape.pixels;
      std::fill_n(sums, shape.pixels, 0);
      const typename View::template Terms<T> terms(view, plane);
      for (int64_t term = 0; term < terms.count(); ++term) {
        terms.Visit(term, terms.Load(term),
                    [sums](int32_t pixel, Wide<T> value) { sums[pixel] += value; });
      }
      std::transform(sums, sums + shape.pixels,
                     static_cast<T*>(view.grad_input) + plane * shape.pixels,
                     [](double sum) { return Narrow<T>(static_cast<Wide<T>>(sum)); });
    });
  });
}

// Adds a step for each problem that wants its first output. `view_of` also takes an item that has
// a problem but no tensors.
template <typename View>
void AddCpuScatterSteps(Batch batch, const Target& target, View (*view_of)(const Item&),
                        Steps& steps) {
  for (size_t index = 0; index < batch.size(); ++index) {
    const std::optional<TensorSpec>& output = batch[index]->outputs[0];
    if (!output || output->elements() == 0) continue;
    const ScatterShape shape = view_of({batch[index]}).scatter_shape();
    const int64_t plane_bytes = shape.pixels * int64_t{sizeof(double)};
    const int threads = std::clamp<int64_t>(
        std::min(shape.planes, target.slice_bytes / plane_bytes), 1, target.device.processors);
    steps.AddForItem(index, threads * plane_bytes,
                     [=, dtype = output->dtype](const Item& item, std::byte* scratch) {
                       ScatterOnCpu(view_of(item), dtype, threads,
                                    reinterpret_cast<double*>(scratch));
                     });
  }
}

}  // namespace deformd::sampling

#pragma once

#include <vector>

#include "kernels/core/error.h"
#include "kernels/ops/cuda/item_list.h"
#include "kernels/ops/sampling/scatter_launch.h"
#include "kernels/ops/steps.h"
#include "kernels/runtime/cuda_stream.h"

namespace deformd::sampling {

// Whether each plane is summed in shared memory, rather than by the whole GPU in scratch memory.
// The two round differently, so this belongs in a kernel's key.
inline bool IsResident(const ScatterShape& shape, DType dtype, const Target& target) {
  const int64_t bands = ResidentBands(shape, static_cast<int>(target.device.shared_memory));
  const int64_t blocks = shape.planes * bands;
  const bool fills_the_gpu = blocks >= target.device.processors / 2;
  return dtype != DType::kFloat64 && bands <= 6 && blocks <= 1 << 25 &&
         shape.max_terms <= (fills_the_gpu ? 1 << 20 : 1 << 13);
}

template <typename View>
void AddSpreadSteps(Batch batch, size_t item, const Target& target, View (*view_of)(const Item&),
                    Steps& steps) {
  const DType dtype = batch[item]->outputs[0]->dtype;
  const ScatterShape shape = view_of({batch[item]}).scatter_shape();
  const int64_t plane_bytes = SpreadPlaneWords(shape, dtype == DType::kFloat64) * 8;
  const int64_t most = std::max<int64_t>(target.slice_bytes / plane_bytes, 1);
  for (int64_t first = 0; first < shape.planes; first += most) {
    const int64_t planes = std::min(most, shape.planes - first);
    steps.Add(
        planes * plane_bytes, [=](const LaunchMemory& memory, Stream& stream) -> absl::Status {
          ABSL_RETURN_IF_ERROR(stream.Fill(memory.scratch, 0, planes * plane_bytes));
          return CudaStatus(
              ScatterKernels<View>::LaunchSpread(view_of(memory.items[item]), dtype, first, planes,
                                                 reinterpret_cast<uint64_t*>(memory.scratch),
                                                 CudaStream::Activate(stream)),
              "launching the scatter");
        });
  }
}

// Adds steps for the problems that want their first output, all of which agree on IsResident.
// `view_of` also takes an item that has a problem but no tensors.
template <typename View>
void AddCudaScatterSteps(Batch batch, const Target& target, View (*view_of)(const Item&),
                         Steps& steps) {
  const DType dtype = batch.front()->inputs[0]->dtype;
  if (!IsResident(view_of({batch.front()}).scatter_shape(), dtype, target)) {
    for (size_t item = 0; item < batch.size(); ++item) {
      if (batch[item]->outputs[0]) AddSpreadSteps(batch, item, target, view_of, steps);
    }
    return;
  }
  const auto shared_bytes = static_cast<int>(target.device.shared_memory);
  steps.AddForRuns(batch, kListCapacity<View>, [=](std::span<const Item> items, Stream& stream) {
    absl::InlinedVector<View, kListCapacity<View>> views;
    for (const Item& item : items) {
      if (item.outputs[0] != nullptr) views.push_back(view_of(item));
    }
    return CudaStatus(ScatterKernels<View>::LaunchResident(views, dtype, shared_bytes,
                                                           CudaStream::Activate(stream)),
                      "launching the scatter");
  });
}

}  // namespace deformd::sampling

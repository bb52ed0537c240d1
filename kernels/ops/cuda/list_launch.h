#pragma once

#include <algorithm>
#include <cstdint>

#include <cuda_runtime_api.h>

#include "kernels/ops/cuda/item_list.h"

namespace deformd {

// The longest list of such entries that leaves a kernel's parameters under 4 KB.
template <typename Entry>
inline constexpr int kListCapacity = std::min<int>(kMaxLaunchItems, 3900 / sizeof(Entry));

template <typename Entry>
using FullList = ItemList<Entry, kListCapacity<Entry>>;

// Lists those of `entries` that have work, `units_of(entry)` of it. They are few enough to fit.
template <typename Entries, typename Units>
auto ListOf(const Entries& entries, const Units& units_of) {
  FullList<typename Entries::value_type> list;
  for (const auto& entry : entries) {
    if (const int64_t units = units_of(entry); units > 0) list.Add(entry, units);
  }
  return list;
}

#ifdef __CUDACC__
struct BlockSize {
  int threads;
  int shared_bytes = 0;
  // The device's, for a kernel that may need more than 48 KB. It belongs to the kernel and not to
  // one launch, so it must not vary between threads that launch at once.
  int max_shared_bytes = 0;
};

// Launches one thread block for each unit of `list`.
template <typename List, typename... Rest>
cudaError_t LaunchList(void (*kernel)(List, Rest...), const List& list, BlockSize block,
                       cudaStream_t stream, Rest... rest) {
  if (list.units() == 0) return cudaSuccess;
  if (block.shared_bytes > 48 << 10) {
    const cudaError_t allowed = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, block.max_shared_bytes);
    if (allowed != cudaSuccess) return allowed;
  }
  kernel<<<list.units(), block.threads, block.shared_bytes, stream>>>(list, rest...);
  return cudaGetLastError();
}
#endif

}  // namespace deformd

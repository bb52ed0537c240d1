#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "kernels/core/host_tensor.h"

namespace deformd::transport {

// Reuses the memory of large outputs that the caller has let go, since faulting in new pages costs
// more than copying into them. Thread-safe. Its tensors may outlive it.
class OutputMemory : public std::enable_shared_from_this<OutputMemory> {
 public:
  explicit OutputMemory(int64_t max_spare_bytes) : max_spare_bytes_(max_spare_bytes) {}

  // A tensor with uninitialised elements.
  HostTensor Allocate(const TensorSpec& spec);

 private:
  struct Block {
    int64_t bytes;
    std::unique_ptr<std::byte[]> data;
  };

  std::unique_ptr<std::byte[]> Take(int64_t bytes);
  void Keep(Block block);

  const int64_t max_spare_bytes_;
  std::mutex mutex_;
  std::list<Block> spare_;  // The last one released comes first.
  int64_t spare_bytes_ = 0;
};

}  // namespace deformd::transport

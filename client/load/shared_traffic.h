#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/cuda_memory.h"
#include "client/load/traffic.h"
#include "client/shared_region.h"

namespace deformd::load {

// Where tensors travel.
enum class Memory : uint8_t { kSocket, kSystem, kCuda };

// The jobs' tensors in a region of one server: every variant's inputs, and a slot for the outputs
// of each call in flight. Thread-safe.
class SharedTraffic {
 public:
  struct Options {
    Memory memory = Memory::kSocket;
    int cuda_device = 0;
  };

  static absl::StatusOr<std::unique_ptr<SharedTraffic>> Create(const std::string& address,
                                                               const ClientOptions& client,
                                                               const Options& options,
                                                               const std::vector<Job>& jobs,
                                                               int slots);

  // No more are taken at once than Create was told.
  int TakeSlot();

  // A call that the client gave up on may still write to its slot, at any time.
  void ReturnSlot(int slot, bool abandoned);
  bool IsTrusted(int slot) const;

  Request RequestFor(const Variant& variant, int slot) const;
  absl::StatusOr<ByName<HostTensor>> ReadOutputs(const ByName<TensorSpec>& specs, int slot) const;

 private:
  SharedTraffic() = default;

  absl::Status Open(const std::string& address, const ClientOptions& client, const Options& options,
                    int64_t bytes);
  absl::Status WriteInputs();

  std::map<const Variant*, int64_t> input_starts_;
  int64_t first_slot_ = 0;
  int64_t slot_bytes_ = 0;
  std::unique_ptr<CudaMemory> gpu_;
  std::unique_ptr<SharedRegion> region_;

  mutable std::mutex mutex_;
  std::vector<int> free_slots_;
  std::vector<bool> abandoned_;
};

}  // namespace deformd::load

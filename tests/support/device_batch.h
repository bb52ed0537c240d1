#pragma once

#include <memory>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/host_tensor.h"
#include "kernels/ops/plan.h"
#include "kernels/runtime/device.h"

namespace deformd {

struct BatchOptions {
  PlanOptions plan = {};
  bool misalign = false;  // Starts every tensor one element past an aligned address.
};

// Requests that are planned, uploaded and ready to run as one launch, any number of times.
// Outputs and scratch start as NaN, so whatever a kernel fails to write shows.
class DeviceBatch {
 public:
  // The requests have equal plan keys, and all run with the first one's weights.
  static absl::StatusOr<std::unique_ptr<DeviceBatch>> Create(Device& device,
                                                             std::span<const HostRequest> requests,
                                                             const BatchOptions& options = {});

  const Plan& plan() const { return plans_.front(); }
  const Launch& launch() const { return *launch_; }
  Stream& stream() { return *stream_; }

  absl::Status Enqueue();

  // Waits for one request's outputs, or gives the error for a bad value in its tensors.
  absl::StatusOr<ByName<HostTensor>> Download(int request);

 private:
  DeviceBatch(Device& device, bool misalign) : device_(device), misalign_(misalign) {}

  absl::StatusOr<std::byte*> Allocate(int64_t bytes, uint8_t fill);
  absl::StatusOr<std::byte*> AllocateTensor(const TensorSpec& spec);
  absl::StatusOr<Item> Upload(const HostRequest& request, const Plan& plan);
  absl::Status Prepare();

  Device& device_;
  const bool misalign_;
  std::unique_ptr<Stream> stream_;
  std::vector<Buffer> buffers_;
  std::vector<Plan> plans_;
  std::vector<Item> items_;
  std::unique_ptr<Launch> launch_;
  LaunchMemory memory_;
};

}  // namespace deformd

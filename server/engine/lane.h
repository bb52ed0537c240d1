#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/runtime/device.h"
#include "server/engine/observer.h"
#include "server/engine/packed_weights.h"
#include "server/engine/request.h"

namespace deformd::server {

// A stream on which one thread takes a batch through upload, compute and download. Lanes share no
// unfinished work, so they need no ordering, and one lane's copies overlap another's kernels.
class Lane {
 public:
  struct Outcome {
    Timing timing;  // The device's phases and the batch's size.
    BatchReport report;
    std::vector<uint64_t> faults;  // One for each request.
  };

  // Called between slices, while the stream is idle, with how long the last one took. An error
  // ends the launch.
  using Pause = std::function<absl::Status(absl::Duration slice_time)>;

  // A GPU's kernels use the host's memory directly for simple requests of up to `in_place_bytes`.
  static absl::StatusOr<Lane> Create(Device& device, PackedWeights& weights,
                                     int64_t in_place_bytes);

  // Runs sealed requests with equal batch keys as one launch. Whether or not that succeeds, the
  // device has finished with their memory on return.
  absl::StatusOr<Outcome> Run(std::span<const Request* const> batch, const Pause& pause = nullptr);

 private:
  struct Work;

  Lane(Device& device, PackedWeights& weights, int64_t in_place_bytes)
      : device_(device),
        weights_(weights),
        pool_bytes_(device.device_usage().limit),
        in_place_bytes_(in_place_bytes) {}

  bool RunsInPlace(std::span<const Request* const> batch) const;
  absl::Status Allocate(Work& work);
  absl::Status FindWeights(Work& work);
  absl::Status Enqueue(Work& work, const Pause& pause);
  absl::Status Compute(Work& work, const Pause& pause);
  absl::Status RunSlices(const Launch& launch, const LaunchMemory& memory, const Pause& pause);
  absl::StatusOr<Outcome> Collect(const Work& work) const;

  Device& device_;
  PackedWeights& weights_;
  int64_t pool_bytes_;
  int64_t in_place_bytes_;
  std::unique_ptr<Stream> stream_;
  std::array<std::unique_ptr<Event>, 4> marks_;  // Around the three phases.
};

}  // namespace deformd::server

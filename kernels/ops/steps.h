#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/ops/operator.h"

namespace deformd {

using Batch = std::span<const Problem* const>;

// The type of Path::make, for declaring such functions.
using KernelMaker = absl::StatusOr<std::unique_ptr<Kernel>>(const Problem&, const Target&);

// A launch written down as a list of functions, one for each slice.
class Steps final : public Launch {
 public:
  using Step = std::function<absl::Status(const LaunchMemory&, Stream&)>;

  void Add(int64_t scratch_bytes, Step step) {
    scratch_bytes_ = std::max(scratch_bytes_, scratch_bytes);
    steps_.push_back(std::move(step));
  }

  // A step that does one item's work on the calling thread.
  void AddForItem(size_t item, int64_t scratch_bytes,
                  std::function<void(const Item&, std::byte* scratch)> run);

  // Such a step, with no scratch, for each item of the batch.
  void AddForEach(Batch batch, const std::function<void(const Item&)>& run);

  // Steps that need no scratch, each for a run of at most `capacity` items.
  void AddForRuns(Batch batch, size_t capacity,
                  const std::function<absl::Status(std::span<const Item>, Stream&)>& run);

  int64_t scratch_bytes() const override { return scratch_bytes_; }
  int64_t slice_count() const override { return std::ssize(steps_); }

  absl::Status RunSlice(int64_t slice, const LaunchMemory& memory, Stream& stream) const override {
    return steps_[slice](memory, stream);
  }

 private:
  int64_t scratch_bytes_ = 0;
  std::vector<Step> steps_;
};

// A kernel with no weights, whose launches `add_steps` writes down.
std::unique_ptr<Kernel> MakeStepKernel(std::string key,
                                       std::function<void(Batch, Steps&)> add_steps);

}  // namespace deformd

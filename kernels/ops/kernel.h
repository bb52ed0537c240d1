#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include "kernels/core/schema.h"
#include "kernels/runtime/stream.h"

namespace deformd {

// A validated call: its arguments and the outputs that it wants, in schema order.
struct Problem : Arguments {
  std::vector<std::optional<TensorSpec>> outputs;
};

// One request's device memory, in schema order. A pointer is null where the problem has no
// tensor or an empty one, and needs only the alignment of its element type.
struct Item {
  const Problem* problem = nullptr;
  absl::InlinedVector<const void*, 8> inputs = {};
  absl::InlinedVector<void*, 8> outputs = {};
  // Zeroed by the caller. A kernel that meets a bad value skips it and raises this word to a code
  // that Operator::describe_fault explains. May be null for operators without that function.
  uint64_t* fault = nullptr;
};

// The caller-owned memory of one launch. Both buffers are aligned to kBufferAlignment.
struct LaunchMemory {
  std::span<const Item> items;
  const std::byte* packed = nullptr;
  std::byte* scratch = nullptr;
};

// A batch's work, cut into slices so that scratch memory is bounded and other work can run
// in between.
class Launch {
 public:
  virtual ~Launch() = default;

  virtual int64_t scratch_bytes() const = 0;
  virtual int64_t slice_count() const = 0;

  // Queues one slice, without allocating or synchronising. Slices run in order on one stream,
  // with the same memory, and scratch keeps its contents from one to the next.
  virtual absl::Status RunSlice(int64_t slice, const LaunchMemory& memory,
                                Stream& stream) const = 0;
};

// One way to run a family of problems on one device. Immutable and thread-safe.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Everything about a problem that is fixed in this kernel, apart from the operator and path.
  // Kernels with equal keys are interchangeable, packed weights included.
  virtual std::string key() const = 0;

  // The size of the weights in the form that launches read.
  virtual int64_t packed_bytes() const { return 0; }

  // Queues the repacking of `item`'s weight inputs; it reads no other tensor. Launches then read
  // `packed`, and none of the weight inputs.
  virtual absl::Status Pack(const Item& /*item*/, std::byte* /*packed*/, Stream& /*stream*/) const {
    return absl::OkStatus();
  }

  // Lays out a batch of problems whose kernels have this key, with no device work. A problem's
  // result does not depend on the others. The problems and the kernel outlive the launch.
  virtual absl::StatusOr<std::unique_ptr<Launch>> Prepare(
      std::span<const Problem* const> batch) const = 0;
};

inline absl::Status RunAllSlices(const Launch& launch, const LaunchMemory& memory, Stream& stream) {
  absl::Status status;
  for (int64_t slice = 0; status.ok() && slice < launch.slice_count(); ++slice) {
    status = launch.RunSlice(slice, memory, stream);
  }
  return status;
}

}  // namespace deformd

#pragma once

#include <cstdint>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

namespace deformd {

// A point in a stream's work. It can be recorded again and again.
class Event {
 public:
  virtual ~Event() = default;

  // Blocks the calling thread until the stream has reached this point.
  virtual absl::Status Synchronize() = 0;

  // Device time from `start` to this point. Both have been reached.
  virtual absl::StatusOr<absl::Duration> Since(const Event& start) const = 0;
};

// An ordered queue of device work, used by one thread at a time. A CUDA stream's calls return
// once the work is queued; a CPU stream does the work before it returns.
class Stream {
 public:
  virtual ~Stream() = default;

  // Between any two of host and device memory. Only the device's own host buffers overlap.
  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Fill(void* to, uint8_t value, int64_t bytes) = 0;

  virtual absl::Status Record(Event& event) = 0;
  // Holds back later work on this stream until `event`, as last recorded, is reached.
  virtual absl::Status Wait(const Event& event) = 0;
  virtual absl::Status Synchronize() = 0;
};

}  // namespace deformd

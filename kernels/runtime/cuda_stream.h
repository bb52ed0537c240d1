#pragma once

#include <memory>

#include <cuda_runtime_api.h>

#include "kernels/runtime/cuda_handle.h"
#include "kernels/runtime/stream.h"

namespace deformd {

class CudaEvent final : public Event {
 public:
  static absl::StatusOr<std::unique_ptr<Event>> Create(int ordinal);

  cudaEvent_t handle() const { return event_.get(); }

  absl::Status Synchronize() override;
  absl::StatusOr<absl::Duration> Since(const Event& start) const override;

 private:
  CudaHandle<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaStream final : public Stream {
 public:
  static absl::StatusOr<std::unique_ptr<Stream>> Create(int ordinal);

  // Queues on a stream that someone else owns.
  CudaStream(int ordinal, cudaStream_t handle) : ordinal_(ordinal), handle_(handle) {}

  // The handle of a CUDA device's stream, with that device made the calling thread's current one.
  static cudaStream_t Activate(Stream& stream);

  absl::Status Copy(void* to, const void* from, int64_t bytes) override;
  absl::Status Fill(void* to, uint8_t value, int64_t bytes) override;
  absl::Status Record(Event& event) override;
  absl::Status Wait(const Event& event) override;
  absl::Status Synchronize() override;

 private:
  int ordinal_;
  cudaStream_t handle_;
  CudaHandle<cudaStream_t, cudaStreamDestroy> owned_;
};

}  // namespace deformd

#include "kernels/runtime/cuda_stream.h"

#include "kernels/core/error.h"

namespace deformd {
namespace {

cudaEvent_t HandleOf(const Event& event) { return static_cast<const CudaEvent&>(event).handle(); }

}  // namespace

absl::StatusOr<std::unique_ptr<Event>> CudaEvent::Create(int ordinal) {
  auto event = std::make_unique<CudaEvent>();
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal), "selecting the GPU"));
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaEventCreate(event->event_.receive()), "creating an event"));
  return event;
}

absl::Status CudaEvent::Synchronize() {
  return CudaStatus(cudaEventSynchronize(handle()), "waiting for the GPU");
}

absl::StatusOr<absl::Duration> CudaEvent::Since(const Event& start) const {
  float milliseconds = 0;
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaEventElapsedTime(&milliseconds, HandleOf(start), handle()), "timing events"));
  return absl::Milliseconds(milliseconds);
}

absl::StatusOr<std::unique_ptr<Stream>> CudaStream::Create(int ordinal) {
  auto stream = std::make_unique<CudaStream>(ordinal, nullptr);
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal), "selecting the GPU"));
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaStreamCreateWithFlags(stream->owned_.receive(), cudaStreamNonBlocking),
                 "creating a stream"));
  stream->handle_ = stream->owned_.get();
  return stream;
}

cudaStream_t CudaStream::Activate(Stream& stream) {
  const auto& self = static_cast<CudaStream&>(stream);
  // This can only fail on a broken device, which the call that takes the handle then reports.
  cudaSetDevice(self.ordinal_);
  return self.handle_;
}

absl::Status CudaStream::Copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return CudaStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Activate(*this)),
                    "copying memory");
}

absl::Status CudaStream::Fill(void* to, uint8_t value, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return CudaStatus(cudaMemsetAsync(to, value, bytes, Activate(*this)), "filling memory");
}

absl::Status CudaStream::Record(Event& event) {
  return CudaStatus(cudaEventRecord(HandleOf(event), Activate(*this)), "recording an event");
}

absl::Status CudaStream::Wait(const Event& event) {
  return CudaStatus(cudaStreamWaitEvent(Activate(*this), HandleOf(event)), "ordering streams");
}

absl::Status CudaStream::Synchronize() {
  return CudaStatus(cudaStreamSynchronize(Activate(*this)), "waiting for the GPU");
}

}  // namespace deformd

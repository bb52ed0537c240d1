#pragma once

#include <string_view>
#include <utility>

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>
#include <cuda_runtime_api.h>

namespace deformd {

// Owns any CUDA or cuBLAS handle, given the function that destroys it.
template <typename Handle, auto kDestroy>
class CudaHandle {
 public:
  CudaHandle() = default;
  CudaHandle(CudaHandle&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  CudaHandle& operator=(CudaHandle&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~CudaHandle() {
    if (handle_ != nullptr) kDestroy(handle_);
  }

  Handle get() const { return handle_; }

  // For the function that creates the handle to write to.
  Handle* receive() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};

inline absl::Status CudaStatus(cudaError_t error, std::string_view action) {
  if (error == cudaSuccess) return absl::OkStatus();
  // Clears it, or the next launch on this thread would report it as its own.
  cudaGetLastError();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(action, ": ", cudaGetErrorString(error))};
}

}  // namespace deformd

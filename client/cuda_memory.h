#pragma once

// GPU memory for a program that links no CUDA. The driver is loaded at the first use, and without
// one these fail with FAILED_PRECONDITION.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <absl/status/statusor.h>

namespace deformd {

// One allocation in a GPU's primary context, which is the one that the CUDA runtime uses.
class CudaMemory {
 public:
  static absl::StatusOr<std::unique_ptr<CudaMemory>> Allocate(int64_t bytes, int ordinal = 0);

  CudaMemory(const CudaMemory&) = delete;
  CudaMemory& operator=(const CudaMemory&) = delete;
  ~CudaMemory();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

  // These have finished when they return. Any thread may call them.
  absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const;
  absl::Status Read(int64_t offset, std::span<std::byte> bytes) const;

 private:
  CudaMemory() = default;

  absl::Status Copy(void* to, const void* from, int64_t offset, int64_t bytes) const;

  int device_ = 0;
  void* context_ = nullptr;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

// How another process finds an address: a handle of the allocation, and the place within it.
struct CudaIpcAddress {
  std::string handle;
  int64_t offset;
};

// `data` is within memory from cudaMalloc or cuMemAlloc.
absl::StatusOr<CudaIpcAddress> ExportCudaMemory(const void* data);

}  // namespace deformd

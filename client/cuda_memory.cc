#include "client/cuda_memory.h"

#include <absl/functional/function_ref.h>
#include <dlfcn.h>

#include "kernels/core/error.h"

namespace deformd {
namespace {

// From cuda.h, which a build without CUDA lacks. Device addresses are passed as pointers.
constexpr int kContextOfPointer = 1;  // CU_POINTER_ATTRIBUTE_CONTEXT
constexpr size_t kIpcHandleBytes = 64;

// Calls a function of the driver, with arguments of exactly the types that it takes.
template <typename... Arguments>
absl::Status Driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) return absl::FailedPreconditionError("no NVIDIA driver is installed");
  const int result = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  if (result == 0) return absl::OkStatus();
  const char* cause = nullptr;
  reinterpret_cast<int (*)(int, const char**)>(dlsym(library, "cuGetErrorString"))(result, &cause);
  return absl::FailedPreconditionError(
      absl::StrCat(name, " failed: ", cause == nullptr ? "unknown error" : cause));
}

// Leaves the thread's own context as it was.
absl::Status InContext(void* context, absl::FunctionRef<absl::Status()> work) {
  ABSL_RETURN_IF_ERROR(Driver("cuCtxPushCurrent_v2", context));
  absl::Status status = work();
  status.Update(Driver("cuCtxPopCurrent_v2", &context));
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaMemory>> CudaMemory::Allocate(int64_t bytes, int ordinal) {
  if (bytes <= 0) return InvalidArgument("the size is ", bytes, " bytes, expected at least 1");
  std::unique_ptr<CudaMemory> memory(new CudaMemory());
  ABSL_RETURN_IF_ERROR(Driver("cuInit", 0U));
  ABSL_RETURN_IF_ERROR(Driver("cuDeviceGet", &memory->device_, ordinal));
  ABSL_RETURN_IF_ERROR(Driver("cuDevicePrimaryCtxRetain", &memory->context_, memory->device_));
  ABSL_RETURN_IF_ERROR(
      InContext(memory->context_, [&] { return Driver("cuMemAlloc_v2", &memory->data_, bytes); }));
  memory->size_ = bytes;
  return memory;
}

CudaMemory::~CudaMemory() {
  if (context_ == nullptr) return;
  InContext(context_, [&] { return Driver("cuMemFree_v2", data_); }).IgnoreError();
  Driver("cuDevicePrimaryCtxRelease_v2", device_).IgnoreError();
}

absl::Status CudaMemory::Write(int64_t offset, std::span<const std::byte> bytes) const {
  return Copy(data_ + offset, bytes.data(), offset, std::ssize(bytes));
}

absl::Status CudaMemory::Read(int64_t offset, std::span<std::byte> bytes) const {
  return Copy(bytes.data(), data_ + offset, offset, std::ssize(bytes));
}

absl::Status CudaMemory::Copy(void* to, const void* from, int64_t offset, int64_t bytes) const {
  if (offset < 0 || bytes > size_ - offset) {
    return InvalidArgument("the copy is of ", bytes, " bytes at offset ", offset,
                           ", expected a range within ", size_, " bytes");
  }
  if (bytes == 0) return absl::OkStatus();
  return InContext(context_, [&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(Driver("cuMemcpy", to, from, bytes));
    // A copy from pageable memory may return before it has reached the device.
    return Driver("cuStreamSynchronize", static_cast<void*>(nullptr));
  });
}

absl::StatusOr<CudaIpcAddress> ExportCudaMemory(const void* data) {
  void* context = nullptr;
  ABSL_RETURN_IF_ERROR(Driver("cuPointerGetAttribute", &context, kContextOfPointer, data));
  const std::byte* base = nullptr;
  std::string handle(kIpcHandleBytes, '\0');
  ABSL_RETURN_IF_ERROR(InContext(context, [&]() -> absl::Status {
    size_t size = 0;
    ABSL_RETURN_IF_ERROR(Driver("cuMemGetAddressRange_v2", &base, &size, data));
    return Driver("cuIpcGetMemHandle", handle.data(), base);
  }));
  return CudaIpcAddress{std::move(handle), static_cast<const std::byte*>(data) - base};
}

}  // namespace deformd

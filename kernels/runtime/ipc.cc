#include "kernels/runtime/ipc.h"

#include <utility>

#include "kernels/core/error.h"

#ifdef DEFORMD_CUDA
#include <cudaTypedefs.h>

#include "kernels/runtime/cuda_handle.h"
#endif

namespace deformd {
namespace {

#ifdef DEFORMD_CUDA
// Only the driver's API tells, and that is not linked, so that a host without a driver can start.
absl::StatusOr<int64_t> BytesToAllocationEnd(void* data) {
  void* function = nullptr;
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaGetDriverEntryPointByVersion("cuMemGetAddressRange", &function, CUDA_VERSION,
                                                  cudaEnableDefault),
                 "finding cuMemGetAddressRange"));
  const auto range_of = reinterpret_cast<PFN_cuMemGetAddressRange_v3020>(function);
  const auto address = reinterpret_cast<CUdeviceptr>(data);
  CUdeviceptr base = 0;
  size_t bytes = 0;
  if (range_of == nullptr || range_of(&base, &bytes, address) != CUDA_SUCCESS) {
    return absl::InternalError("the driver cannot measure the allocation of a CUDA IPC handle");
  }
  return base + bytes - address;
}

absl::StatusOr<Buffer> OpenOnGpu(int ordinal, std::string_view bytes) {
  cudaIpcMemHandle_t handle{};
  if (bytes.size() != sizeof(handle)) {
    return InvalidArgument("the CUDA IPC handle has ", bytes.size(), " bytes, expected ",
                           sizeof(handle));
  }
  bytes.copy(handle.reserved, sizeof(handle));
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal), "selecting the GPU"));
  CudaHandle<void*, cudaIpcCloseMemHandle> mapping;
  const absl::Status opened =
      CudaStatus(cudaIpcOpenMemHandle(mapping.receive(), handle, cudaIpcMemLazyEnablePeerAccess),
                 "the CUDA IPC handle cannot be opened");
  if (!opened.ok()) return InvalidArgument(opened.message());

  cudaPointerAttributes place{};
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaPointerGetAttributes(&place, mapping.get()), "locating shared memory"));
  if (place.device != ordinal) {
    return InvalidArgument("the CUDA IPC handle is for another GPU, expected cuda:", ordinal);
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t size, BytesToAllocationEnd(mapping.get()));
  auto* const data = static_cast<std::byte*>(mapping.get());
  // The mapping closes on the thread's current GPU, once this function is destroyed.
  return Buffer(data, size,
                [ordinal, mapping = std::move(mapping)](std::byte*) { cudaSetDevice(ordinal); });
}
#endif

}  // namespace

absl::StatusOr<Buffer> OpenIpcMemory(const DeviceInfo& device,
                                     [[maybe_unused]] std::string_view handle) {
#ifdef DEFORMD_CUDA
  if (device.kind == DeviceKind::kCuda) return OpenOnGpu(device.ordinal, handle);
#endif
  return absl::UnimplementedError(
      absl::StrCat("CUDA IPC needs a GPU, and the device is ", device.id));
}

}  // namespace deformd

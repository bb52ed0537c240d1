#pragma once

#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/runtime/device.h"

namespace deformd {

// Another process's allocation on `device`, from the bytes of its cudaIpcMemHandle_t. The buffer
// reaches to the allocation's end, and is unmapped when destroyed.
absl::StatusOr<Buffer> OpenIpcMemory(const DeviceInfo& device, std::string_view handle);

}  // namespace deformd

#pragma once

#include <string_view>

#include <absl/status/statusor.h>

#include "client/files/input_file.h"
#include "client/files/staged_file.h"
#include "kernels/core/host_tensor.h"

namespace deformd {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// The array of a file that starts with kNpyMagic, made row-major and little-endian.
absl::StatusOr<HostTensor> ReadNpy(InputFile& file);

// numpy has no bfloat16, so that is written as float32, which holds each value exactly.
absl::Status WriteNpy(const HostTensor& tensor, StagedFile& file);

}  // namespace deformd

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "client/files/input_file.h"
#include "client/files/staged_file.h"
#include "kernels/core/host_tensor.h"

namespace deformd {

// A .safetensors file's table of contents. Taking one tensor from a checkpoint reads only that
// tensor, and the others may have types that deformd lacks.
struct SafetensorsIndex {
  struct Entry {
    std::string dtype;
    Shape shape;
    int64_t begin;  // In the file.
    int64_t end;
  };

  ByName<Entry> entries;
  ByName<std::string> metadata;
};

absl::StatusOr<SafetensorsIndex> ReadSafetensorsIndex(InputFile& file);
absl::StatusOr<HostTensor> ReadSafetensor(InputFile& file, const SafetensorsIndex& index,
                                          std::string_view key);

absl::Status WriteSafetensors(const ByName<HostTensor>& tensors, StagedFile& file);

}  // namespace deformd

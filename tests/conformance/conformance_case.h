#pragma once

// Requests with the results that other implementations gave. Each is one .safetensors file:
// tensors in.NAME and out.NAME, and the metadata op, attrs, and either tolerance or error.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/host_tensor.h"

namespace deformd {

struct ConformanceCase {
  HostRequest request;
  ByName<HostTensor> expected = {};  // Floating outputs are often float64, whatever the inputs.
  double tolerance = 0;              // 0 means equal.
  std::optional<std::string> error = std::nullopt;  // A word of the expected INVALID_ARGUMENT.

  // OK if `result` is what this case expects, be that outputs or a refusal.
  absl::Status Check(const absl::StatusOr<ByName<HostTensor>>& result) const;
};

// The case files, sorted, in the folder that DEFORMD_CONFORMANCE names or else in
// ../shared/conformance. NOT_FOUND where there are none.
absl::StatusOr<std::vector<std::filesystem::path>> ConformanceFiles();

absl::StatusOr<ConformanceCase> ReadConformanceCase(const std::filesystem::path& file);

}  // namespace deformd

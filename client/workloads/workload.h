#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <nlohmann/json_fwd.hpp>

#include "kernels/core/host_tensor.h"

namespace deformd {

// One row of a workloads file: a layer's shape, from which requests are made.
struct Workload {
  std::string name;
  std::string op;
  std::shared_ptr<const nlohmann::json> row;
};

// How to turn a row into a request.
struct WorkloadOptions {
  std::optional<DType> dtype = std::nullopt;  // Default: the row's, else float32.
  bool channels_last = false;
  bool backward = false;
  uint64_t seed = 1;
};

absl::StatusOr<std::vector<Workload>> ReadWorkloads(const std::filesystem::path& file);

// The built-in rows: layers of published models.
std::vector<Workload> PresetWorkloads();
absl::StatusOr<Workload> FindWorkload(const std::vector<Workload>& rows, std::string_view name);

// A request with seeded random inputs. UNIMPLEMENTED where the row's operator has no such form.
absl::StatusOr<HostRequest> MakeRequest(const Workload& workload, const WorkloadOptions& options);

}  // namespace deformd

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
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

// What a convolution row's field "offsets" may say: normal with its "offset_sigma" (the default),
// all zero, far off the map, to anywhere on the map, or all to its middle.
inline constexpr std::string_view kOffsetPatterns[] = {"normal", "zero", "huge", "scattered",
                                                       "one-pixel"};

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

Workload WithField(const Workload& workload, std::string_view field, std::string_view text);

// A request with seeded random inputs. UNIMPLEMENTED where the row's operator has no such form.
absl::StatusOr<HostRequest> MakeRequest(const Workload& workload, const WorkloadOptions& options);

}  // namespace deformd

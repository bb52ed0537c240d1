#include "client/workloads/workload.h"

#include <algorithm>
#include <fstream>

#include <absl/strings/str_join.h>

#include "client/workloads/generators.h"
#include "kernels/core/error.h"

namespace deformd {
namespace {

using nlohmann::json;

constexpr std::string_view kPresets =
#include "presets.inc"
    ;

constexpr std::pair<std::string_view, Generator*> kGenerators[] = {
    {"border_align", BorderAlignRequest},          {"deform_conv2d", DeformConvRequest},
    {"deform_conv2d_pack", DeformConvPackRequest}, {"deform_psroi_pool", PsroiPoolRequest},
    {"deform_roi_pool", RoiPoolRequest},           {"pad", PadRequest},
};

Workload WorkloadOf(const json& row) {
  return {row.at("name"), row.at("op"), std::make_shared<json>(row)};
}

std::vector<Workload> RowsOf(const json& document) {
  std::vector<Workload> rows;
  for (const json& row : document.get_ref<const json::array_t&>()) {
    rows.push_back(WorkloadOf(row));
  }
  return rows;
}

absl::StatusOr<HostRequest> Generate(const Workload& workload, WorkloadOptions options) try {
  if (!options.dtype) {
    const std::string name = workload.row->value("dtype", "float32");
    options.dtype = DTypeNamed(name);
    if (!options.dtype) return InvalidArgument("'dtype' is ", Quote(name), ", which is no type");
  }
  RandomTensors random(options.seed);
  for (const auto& [op, generate] : kGenerators) {
    if (op == workload.op) return generate(*workload.row, options, random);
  }
  return absl::UnimplementedError(absl::StrCat("no requests are made for ", Quote(workload.op)));
} catch (const json::exception& error) {
  return InvalidArgument(error.what());
}

}  // namespace

absl::StatusOr<std::vector<Workload>> ReadWorkloads(const std::filesystem::path& file) try {
  std::ifstream stream(file);
  if (!stream) return absl::ErrnoToStatus(errno, absl::StrCat("cannot open ", file.string()));
  return RowsOf(json::parse(stream));
} catch (const std::exception& error) {
  return InvalidArgument(file.string(), " is not a JSON list of workloads: ", error.what());
}

std::vector<Workload> PresetWorkloads() { return RowsOf(json::parse(kPresets)); }

absl::StatusOr<Workload> FindWorkload(const std::vector<Workload>& rows, std::string_view name) {
  const auto found = std::ranges::find(rows, name, &Workload::name);
  if (found != rows.end()) return *found;
  const auto append_name = [](std::string* text, const Workload& row) { text->append(row.name); };
  return InvalidArgument("unknown workload ", Quote(name), ", expected one of ",
                         absl::StrJoin(rows, ", ", append_name));
}

Workload WithField(const Workload& workload, std::string_view field, std::string_view text) {
  json row = *workload.row;
  row[field] = text;
  return WorkloadOf(row);
}

absl::StatusOr<HostRequest> MakeRequest(const Workload& workload, const WorkloadOptions& options) {
  absl::StatusOr<HostRequest> request = Generate(workload, options);
  if (!request.ok()) return WithContext("workload " + Quote(workload.name), request.status());
  return request;
}

}  // namespace deformd

#include "tests/bench/report.h"

#include <format>

#include <absl/strings/escaping.h>
#include <nlohmann/json.hpp>

namespace deformd::bench {
namespace {

constexpr std::string_view kLabels = "{:29} {:8} {:6} {:12}";

std::string_view DTypeOf(const Case& of) {
  return of.options.dtype ? NameOf(*of.options.dtype) : "-";
}

std::string_view LayoutOf(const Case& of) { return of.options.channels_last ? "nhwc" : "nchw"; }

nlohmann::ordered_json ObjectFor(const Measurement& measurement) {
  const Case& of = measurement.of;
  nlohmann::ordered_json object = {
      {"name", of.workload.name}, {"direction", of.options.backward ? "backward" : "forward"},
      {"dtype", DTypeOf(of)},     {"layout", LayoutOf(of)},
      {"microseconds", nullptr},  {"error", nullptr},
      {"path", measurement.path}, {"asked_path", measurement.asked_path},
      {"row", *of.workload.row}};
  if (measurement.timing) {
    object["microseconds"] = measurement.timing->median_microseconds;
    object["min_microseconds"] = measurement.timing->min_microseconds;
  }
  if (measurement.copy_timing) {
    object["copy_microseconds"] = measurement.copy_timing->median_microseconds;
  }
  if (measurement.error.ok()) {
    object["error"] = *measurement.error;
  } else {
    object["failure"] = measurement.error.status().message();
  }
  return object;
}

}  // namespace

std::string TableHeading() {
  return std::format(kLabels, "row", "type", "layout", "path") +
         std::format(" {:>12} {:>12} {:>9}  {}\n", "median us", "min us", "copy us", "error");
}

std::string TableLine(const Measurement& measurement) {
  const auto& [of, asked_path, path, timing, copy, error] = measurement;
  std::string line = std::format(kLabels, absl::Utf8SafeCHexEscape(of.workload.name), DTypeOf(of),
                                 LayoutOf(of), path.empty() ? asked_path : path);
  if (timing) {
    line +=
        std::format(" {:12.1f} {:12.1f} ", timing->median_microseconds, timing->min_microseconds);
    line += copy ? std::format("{:9.1f} ", copy->median_microseconds) : std::format("{:>9} ", "-");
  }
  if (error.ok()) return std::format("{} {:.1e}\n", line, *error);
  return std::format("{} {}: {}\n", line, measurement.skipped() ? "skipped" : "FAILED",
                     error.status().message());
}

std::string ToJson(std::span<const Measurement> measurements) {
  auto list = nlohmann::ordered_json::array();
  for (const Measurement& measurement : measurements) {
    if (!measurement.skipped()) list.push_back(ObjectFor(measurement));
  }
  return list.dump(1) + "\n";
}

}  // namespace deformd::bench

#pragma once

// The bodies of the fuzz targets. Each takes any bytes, and aborts if the product misbehaves.

#include <string>
#include <string_view>
#include <vector>

namespace deformd::fuzz {

struct Target {
  std::string_view name;
  // Whether the product accepted the input, which shows how deep inputs get.
  bool (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();
};

Target DecodeTarget();   // A client's message, up to its plan.
Target ChunksTarget();   // A request's chunks, in any order and with any mistake, and its result's.
Target ExecuteTarget();  // Validation, and the CPU's kernels on whatever passes it.
Target FilesTarget();    // Every reader of files.

inline std::vector<Target> Targets() {
  return {DecodeTarget(), ChunksTarget(), ExecuteTarget(), FilesTarget()};
}

}  // namespace deformd::fuzz

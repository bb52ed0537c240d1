#pragma once

#include <cstdint>
#include <filesystem>

namespace deformd {

// What this process may use, which in a container is less than what the machine has.
struct HostLimits {
  int threads;
  int64_t memory_bytes;
};

// The least of the machine's resources, the CPU affinity and the limits of the process's
// cgroup (v1 or v2) and its ancestors. `root` is where /proc and /sys are found.
HostLimits ReadHostLimits(const std::filesystem::path& root = "/");

}  // namespace deformd

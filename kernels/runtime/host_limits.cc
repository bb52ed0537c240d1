#include "kernels/runtime/host_limits.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include <absl/strings/str_split.h>
#include <omp.h>
#include <unistd.h>

#include "kernels/core/portable.h"

namespace deformd {
namespace {

namespace fs = std::filesystem;

// A missing file, "max" and -1 all mean no limit, and all leave the number at 0 or less.
void ApplyCgroup(const fs::path& folder, HostLimits& limits) {
  int64_t quota = 0;
  int64_t period = 0;
  int64_t memory = 0;
  std::ifstream(folder / "cpu.max") >> quota >> period;
  std::ifstream(folder / "memory.max") >> memory;
  std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
  std::ifstream(folder / "cpu.cfs_period_us") >> period;
  std::ifstream(folder / "memory.limit_in_bytes") >> memory;
  if (quota > 0 && period > 0) {
    limits.threads = static_cast<int>(std::min<int64_t>(limits.threads, CeilDiv(quota, period)));
  }
  if (memory > 0) limits.memory_bytes = std::min(limits.memory_bytes, memory);
}

}  // namespace

HostLimits ReadHostLimits(const fs::path& root) {
  HostLimits limits{.threads = omp_get_num_procs(),
                    .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // "ID:CONTROLLERS:PATH", with no controllers under v2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    fs::path folder = root / "sys/fs/cgroup" / fields[1];
    ApplyCgroup(folder, limits);
    for (const fs::path& child : fs::path(fields[2]).relative_path()) {
      ApplyCgroup(folder /= child, limits);
    }
  }
  return limits;
}

}  // namespace deformd

#include "server/rpc/heap_trimmer.h"

#include <fstream>

#include <malloc.h>
#include <unistd.h>

#include "server/engine/sleep.h"

namespace deformd::server {
namespace {

int64_t ResidentOutsidePool(const Device& device) {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize() - device.host_usage().reserved;
}

}  // namespace

std::jthread TrimHeapBeyond(int64_t allowance, const Device& device) {
  const int64_t limit = ResidentOutsidePool(device) + allowance;
  return std::jthread([limit, &device](const std::stop_token& stop) {
    while (SleepFor(absl::Milliseconds(50), stop)) {
      if (ResidentOutsidePool(device) > limit) malloc_trim(0);
    }
  });
}

}  // namespace deformd::server

#pragma once

#include <cstddef>
#include <vector>

#include <absl/status/status.h>

#include "kernels/runtime/stream.h"

namespace deformd {

// Copies that do not depend on each other. A GPU takes them in one call, which for many small ones
// is far quicker than a call each.
class Copies {
 public:
  void Add(void* to, const void* from, size_t bytes) {
    targets_.push_back(to);
    sources_.push_back(from);
    sizes_.push_back(bytes);
  }

  absl::Status Enqueue(Stream& stream) const;

 private:
  std::vector<void*> targets_;
  std::vector<const void*> sources_;
  std::vector<size_t> sizes_;
};

}  // namespace deformd

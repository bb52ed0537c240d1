#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/core/portable.h"

namespace deformd {

// Raises an Item::fault word to at least `code`, so that the word does not depend on which of
// several bad values a thread met first.
// NOLINTNEXTLINE(readability-non-const-parameter): the atomic operations write it.
DEFORMD_PORTABLE void RaiseFault(uint64_t* fault, uint64_t code) {
#ifdef __CUDA_ARCH__
  atomicMax(reinterpret_cast<unsigned long long*>(fault), code);
#else
  const std::atomic_ref word(*fault);
  uint64_t seen = word.load();
  while (seen < code && !word.compare_exchange_weak(seen, code)) {
  }
#endif
}

}  // namespace deformd

#pragma once

#include <malloc.h>

namespace deformd {

// NOLINTBEGIN(concurrency-mt-unsafe): other threads only read these settings, and any will do.

// For a program that moves tensors over gRPC. By default glibc returns receive buffers to the
// system after each message, and faulting them in again costs more than the copy into them.
inline void KeepFreedHeapMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
}

// Undoes that, for now. malloc_trim does not reach the free top of a thread's arena, which only
// that arena's next large free returns, under these settings.
inline void ReturnFreedHeapMemory() {
  mallopt(M_TRIM_THRESHOLD, 1 << 20);
  mallopt(M_TOP_PAD, 1 << 20);
  malloc_trim(0);
}

// NOLINTEND(concurrency-mt-unsafe)

}  // namespace deformd

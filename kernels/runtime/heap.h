#pragma once

#include <malloc.h>

namespace deformd {

// For a program that moves tensors over gRPC, before it starts a thread. By default glibc returns
// receive buffers to the system after each message, and faulting them in again costs more than
// the copy into them.
inline void KeepFreedHeapMemory() {
  // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread so far.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace deformd

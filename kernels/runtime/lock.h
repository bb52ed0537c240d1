#pragma once

#include <mutex>

#include <emmintrin.h>

namespace deformd {

// For a mutex that every request holds for a moment. Sleeping on it would cost a thread tens of
// microseconds, so it first tries for a few.
inline std::unique_lock<std::mutex> LockSoon(std::mutex& mutex) {
  constexpr int kTries = 32;
  for (int tries = 0; tries < kTries; ++tries) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    for (int pause = 0; pause < 4; ++pause) _mm_pause();
  }
  return std::unique_lock(mutex);
}

}  // namespace deformd

#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include <absl/time/time.h>

namespace deformd::server {

// For a thread that does something now and then. False as soon as it should stop.
inline bool SleepFor(absl::Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, absl::ToChronoNanoseconds(time),
                                         [] { return false; });
  return !stop.stop_requested();
}

}  // namespace deformd::server

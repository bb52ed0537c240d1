#pragma once

#include <string>
#include <thread>

#include <absl/time/time.h>

namespace deformd::server {

// Until it is destroyed, the thread closes this process's connections on the Unix socket at
// `path` whose reader has taken nothing for `patience`. It stands in for TCP's user timeout: gRPC
// never gives up a write that has begun, and that write holds its result's memory.
std::jthread WatchUnixConnections(std::string path, absl::Duration patience);

}  // namespace deformd::server

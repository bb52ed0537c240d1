#pragma once

#include <cstdint>
#include <stop_token>
#include <string>

#include <absl/time/time.h>

#include "client/credentials.h"

namespace deformd {

struct ClientOptions {
  // The most connections to open. Each opens when all before it are busy.
  int connections = 4;
  // Larger requests go in chunks. Every server takes messages of 4 MiB.
  int64_t max_message_bytes = 4'000'000;
  // How long to wait for an address that neither accepts nor refuses a connection.
  absl::Duration connect_timeout = absl::Seconds(5);
  // How long to wait for a server to take or release a SharedRegion.
  absl::Duration share_timeout = absl::Seconds(30);
  // How much memory of released outputs to keep for later ones of the same size.
  int64_t max_spare_bytes = int64_t{256} << 20;
  Credentials credentials = {};
};

struct CallOptions {
  // For the whole call, with any resend. Past it, the call ends with DEADLINE_EXCEEDED.
  absl::Duration timeout = absl::InfiniteDuration();
  // Requesting a stop ends the call with CANCELLED.
  std::stop_token stop = {};
  bool high_priority = false;
  // How long to keep trying a busy server, within the timeout. Zero tries once.
  absl::Duration retry_for = absl::Minutes(1);
  // How often to send the request again, to the next replica, when a server is unavailable.
  int failovers = 5;
  // The call's name in the server's log: up to 128 printable ASCII characters, with no space.
  std::string request_id = {};
};

}  // namespace deformd

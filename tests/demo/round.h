#pragma once

#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "client/request.h"

namespace deformd::demo {

// What a round of requests measured. Times and the batch size are means over the requests.
struct Round {
  double requests_per_second;
  absl::Duration round_trip;
  absl::Duration queue;
  absl::Duration upload;
  absl::Duration compute;
  absl::Duration download;
  double batch_size;
};

// Has each of `clients` send `request` again and again, at least once, until `length` has passed.
// Fails unless every reply holds the bytes of `expected`.
absl::StatusOr<Round> RunRound(const std::string& address, const Request& request,
                               const ByName<HostTensor>& expected, int clients,
                               absl::Duration length);

}  // namespace deformd::demo

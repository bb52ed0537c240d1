#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/security/options.h"

namespace grpc {
class ServerCredentials;
}  // namespace grpc

namespace deformd::server {

struct GateStats {
  // Calls that were refused for their credentials.
  int64_t missing;
  int64_t wrong;
  int64_t expired;

  bool stale;  // A file is unsound, so what it held before is in force.
  std::optional<absl::Time> certificate_expiry;
};

// Decides on every call to a port. gRPC asks it before looking the method up, so no service can be
// left out, and before any of the call's messages is parsed. It follows changes to its files.
class Gate {
 public:
  static absl::StatusOr<std::unique_ptr<Gate>> Open(const SecurityOptions& options);

  virtual ~Gate() = default;

  // For the port to guard, whose server must end before the gate does.
  virtual std::shared_ptr<grpc::ServerCredentials> Credentials() = 0;

  // Refuses later calls with UNAVAILABLE, which clients retry. A gRPC server that is shutting down
  // would cancel them, which they do not.
  virtual void Close() = 0;

  virtual GateStats stats() const = 0;
};

// What calls and requests end with when their server is stopping.
inline absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace deformd::server

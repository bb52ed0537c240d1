#pragma once

#include <memory>
#include <string>

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

#include "client/options.h"
#include "client/request.h"
#include "client/server_info.h"

namespace deformd {

namespace transport {
class ConnectionPool;
}  // namespace transport

// Runs operators on a deformd server. Thread-safe.
class Client {
 public:
  using OnReply = absl::AnyInvocable<void(absl::StatusOr<Reply>)>;

  // `address` is HOST:PORT, unix:PATH or ipv4:IP:PORT,IP:PORT. Calls take turns over a name's or a
  // list's replicas. Connecting waits for the first call.
  explicit Client(std::string address, const ClientOptions& options = {});

  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Cancels the calls in flight and waits for their callbacks, so no callback may do this.
  ~Client();

  absl::StatusOr<Reply> Run(Request request, const CallOptions& options = {});

  // Returns at once. `done` is called exactly once, on a thread that it must not block; it may
  // start more calls. For a request that cannot be sent, that is the caller's own thread.
  void RunAsync(Request request, const CallOptions& options, OnReply done);

  absl::StatusOr<ServerInfo> Describe(const CallOptions& options = {});

 private:
  class Call;

  std::unique_ptr<transport::ConnectionPool> pool_;
};

}  // namespace deformd

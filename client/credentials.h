#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

namespace grpc {
class ChannelCredentials;
}  // namespace grpc

namespace deformd {

// Files are left out by an empty name. Certificates and keys are in PEM.
struct CredentialOptions {
  bool tls = false;          // Each of the next four implies it.
  std::string ca_file = {};  // Who may sign the server's certificate; else the system's list.
  std::string certificate_file = {};  // The client's own, for mutual TLS.
  std::string key_file = {};
  std::string server_name = {};  // The name on the server's certificate, if not the address's host.
  std::string token_file = {};   // Its first token goes with every call.
};

// How a client proves itself and checks its servers. It follows changes to its files, and copies
// are cheap. The default is plaintext with no token.
class Credentials {
 public:
  // Checks the files. Without TLS, a token is sent only over loopback or a Unix socket.
  static absl::StatusOr<Credentials> Load(const CredentialOptions& options);

  // For a channel to `address`.
  std::shared_ptr<grpc::ChannelCredentials> ForChannel(const std::string& address) const;
  std::string server_name() const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace deformd

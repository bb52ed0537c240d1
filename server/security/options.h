#pragma once

#include <string>

namespace deformd::server {

// Files are left out by an empty name.
struct SecurityOptions {
  bool encrypts() const { return !certificate_file.empty(); }
  bool authenticates() const { return !client_ca_file.empty() || !token_file.empty(); }

  std::string certificate_file = {};
  std::string key_file = {};
  std::string client_ca_file = {};  // Clients need a certificate that one of these signed.
  std::string token_file = {};      // Calls need one of these tokens.
  bool insecure = false;            // Other hosts may connect without TLS or authentication.
};

}  // namespace deformd::server

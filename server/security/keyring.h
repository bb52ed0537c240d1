#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <grpcpp/security/tls_certificate_provider.h>

#include "kernels/core/digest.h"
#include "proto/credential_files.h"
#include "server/security/options.h"

namespace deformd::server {

enum class Verdict : uint8_t { kValid, kMissing, kWrong, kExpired };

// What a server's credential files held when they were last sound. Thread-safe.
class Keyring {
 public:
  using Provider = grpc::experimental::InMemoryCertificateProvider;

  explicit Keyring(SecurityOptions files) : files_(std::move(files)) {}

  // Reads each file again. One that is unsound changes nothing, and gives the error.
  absl::Status Reload();

  // Takes as long whichever token `secret` is or resembles.
  Verdict CheckToken(std::string_view secret, absl::Time now) const;

  // For a certificate that the handshake verified, since its connection can outlive it.
  Verdict CheckCertificate(std::string_view pem, absl::Time now);

  const SecurityOptions& files() const { return files_; }
  const std::shared_ptr<Provider>& provider() const { return provider_; }
  bool has_tokens() const;
  absl::Time certificate_expiry() const;

 private:
  struct HashedToken {
    bool operator==(const HashedToken&) const = default;

    Digest digest;
    absl::Time expiry;
  };

  absl::Status ReloadIdentity();
  absl::Status ReloadAuthorities();
  absl::Status ReloadTokens();

  // Whether that changed `kept`.
  template <typename T>
  bool Replace(T& kept, const T& fresh, const std::string& file);

  const SecurityOptions files_;
  const std::shared_ptr<Provider> provider_ = std::make_shared<Provider>();

  mutable std::mutex mutex_;
  Identity identity_;
  std::string authorities_;
  std::vector<HashedToken> tokens_;
  std::unordered_map<std::string, absl::Time> client_expiries_;  // Parsing costs more than a call.
};

}  // namespace deformd::server

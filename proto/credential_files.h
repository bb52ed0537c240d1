#pragma once

// The files that servers and clients take their credentials from. No error repeats their contents.

#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

namespace deformd {

// How often both sides read these files again.
inline constexpr absl::Duration kReloadInterval = absl::Seconds(1);

// A call's token follows this prefix in this header.
inline constexpr char kTokenHeader[] = "authorization";
inline constexpr std::string_view kTokenPrefix = "Bearer ";

// All of a small, regular file, without a byte order mark.
absl::StatusOr<std::string> ReadCredentialFile(const std::string& path);

struct Token {
  std::string secret;
  absl::Time expiry = absl::InfiniteFuture();
};

// Each line is a token and perhaps its expiry, a comment that starts with '#', or blank.
absl::StatusOr<std::vector<Token>> ReadTokenFile(const std::string& path);

// When the first certificate of a PEM text expires.
absl::StatusOr<absl::Time> ExpiryOf(std::string_view certificate);

// A file of certificates in PEM.
absl::StatusOr<std::string> ReadCertificates(const std::string& path);

// A certificate chain and its key, both in PEM.
struct Identity {
  bool operator==(const Identity&) const = default;

  std::string chain;
  std::string key;
  absl::Time expiry;
};

// Refuses a certificate that has expired or is for another key.
absl::StatusOr<Identity> ReadIdentity(const std::string& certificate_path,
                                      const std::string& key_path);

}  // namespace deformd

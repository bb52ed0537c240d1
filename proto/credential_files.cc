#include "proto/credential_files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "kernels/core/error.h"

namespace deformd {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;
constexpr size_t kMinTokenLength = 16;
constexpr size_t kMaxTokenLength = 4096;  // gRPC starts to refuse headers at 8 KiB.

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// The first object of its kind, or null. An encrypted key is null too, with no prompt.
template <typename T>
Owned<T> FromPem(std::string_view pem, T* (*read)(BIO*, T**, pem_password_cb*, void*),
                 void (*release)(T*)) {
  const Owned<BIO> text(BIO_new_mem_buf(pem.data(), pem.size()), BIO_vfree);
  Owned<T> object(
      read(text.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr), release);
  // gRPC would take what is left in this thread's queue for an error of its own.
  ERR_clear_error();
  return object;
}

absl::StatusOr<Token> ParseToken(std::string_view line) {
  const std::vector<std::string_view> fields =
      absl::StrSplit(line, absl::ByAsciiWhitespace(), absl::SkipEmpty());
  Token token{std::string(fields[0])};
  if (fields[0].size() < kMinTokenLength || fields[0].size() > kMaxTokenLength ||
      !std::ranges::all_of(fields[0], absl::ascii_isgraph)) {
    return InvalidArgument("expected a token of ", kMinTokenLength, " to ", kMaxTokenLength,
                           " printable ASCII characters");
  }
  if (fields.size() > 2 || (fields.size() == 2 && !absl::ParseTime(absl::RFC3339_full, fields[1],
                                                                   &token.expiry, nullptr))) {
    return InvalidArgument("expected nothing after the token but a time, as 2030-01-31T00:00:00Z");
  }
  return token;
}

}  // namespace

absl::StatusOr<std::string> ReadCredentialFile(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return InvalidArgument("cannot read ", path, ": ", error.message());
  if (size > kMaxFileBytes) {
    return InvalidArgument(path, " has ", size, " bytes, expected at most ", kMaxFileBytes);
  }
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, "cannot read " + path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

absl::StatusOr<std::vector<Token>> ReadTokenFile(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadCredentialFile(path));
  std::vector<Token> tokens;
  for (int number = 0; std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    absl::StatusOr<Token> token = ParseToken(line);
    ABSL_RETURN_IF_ERROR(WithContext(absl::StrCat(path, ", line ", number), token.status()));
    tokens.push_back(*std::move(token));
  }
  return tokens;
}

absl::StatusOr<absl::Time> ExpiryOf(std::string_view certificate) {
  const Owned<X509> parsed = FromPem(certificate, PEM_read_bio_X509, X509_free);
  std::tm expiry{};
  if (!parsed || !ASN1_TIME_to_tm(X509_get0_notAfter(parsed.get()), &expiry)) {
    return InvalidArgument("expected a certificate in PEM");
  }
  return absl::FromTM(expiry, absl::UTCTimeZone());
}

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadCredentialFile(path));
  // Each one, so that a file which is half written is not taken for a shorter list.
  constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE";
  size_t begin = std::min(text.find(kBegin), text.size());
  for (; begin != std::string::npos; begin = text.find(kBegin, begin + 1)) {
    ABSL_RETURN_IF_ERROR(WithContext(path, ExpiryOf(text.substr(begin)).status()));
  }
  return text;
}

absl::StatusOr<Identity> ReadIdentity(const std::string& certificate_path,
                                      const std::string& key_path) {
  Identity identity;
  ABSL_ASSIGN_OR_RETURN(identity.chain, ReadCertificates(certificate_path));
  ABSL_ASSIGN_OR_RETURN(identity.key, ReadCredentialFile(key_path));
  ABSL_ASSIGN_OR_RETURN(identity.expiry, ExpiryOf(identity.chain));
  if (identity.expiry < absl::Now()) {
    return InvalidArgument(certificate_path, ": the certificate expired at ",
                           absl::FormatTime(identity.expiry, absl::UTCTimeZone()));
  }
  const Owned<EVP_PKEY> key = FromPem(identity.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key) return InvalidArgument(key_path, ": expected a private key in PEM, with no password");
  const Owned<X509> certificate = FromPem(identity.chain, PEM_read_bio_X509, X509_free);
  if (!X509_check_private_key(certificate.get(), key.get())) {
    return InvalidArgument(key_path, " is not the key of ", certificate_path);
  }
  return identity;
}

}  // namespace deformd

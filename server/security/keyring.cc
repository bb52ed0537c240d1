#include "server/security/keyring.h"

#include <absl/log/log.h>
#include <openssl/crypto.h>

#include "kernels/core/error.h"

namespace deformd::server {
namespace {

constexpr size_t kMaxKnownClients = 4096;

Digest Hash(std::string_view secret) { return Sha256(std::as_bytes(std::span(secret))); }

}  // namespace

absl::Status Keyring::Reload() {
  absl::Status status;
  if (files_.encrypts()) status.Update(ReloadIdentity());
  if (!files_.client_ca_file.empty()) status.Update(ReloadAuthorities());
  if (!files_.token_file.empty()) status.Update(ReloadTokens());
  return status;
}

template <typename T>
bool Keyring::Replace(T& kept, const T& fresh, const std::string& file) {
  const std::scoped_lock lock(mutex_);
  if (kept == fresh) return false;
  LOG(INFO) << "took credentials from " << file;
  kept = fresh;
  return true;
}

absl::Status Keyring::ReloadIdentity() {
  ABSL_ASSIGN_OR_RETURN(const Identity fresh,
                        ReadIdentity(files_.certificate_file, files_.key_file));
  if (!Replace(identity_, fresh, files_.certificate_file)) return absl::OkStatus();
  const grpc::experimental::IdentityKeyOrSignerCertPair pair{fresh.key, fresh.chain};
  return provider_->UpdateIdentityKeyCertPair(std::vector{pair});
}

absl::Status Keyring::ReloadAuthorities() {
  ABSL_ASSIGN_OR_RETURN(const std::string fresh, ReadCertificates(files_.client_ca_file));
  if (!Replace(authorities_, fresh, files_.client_ca_file)) return absl::OkStatus();
  return provider_->UpdateRoot(fresh);
}

absl::Status Keyring::ReloadTokens() {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Token> tokens, ReadTokenFile(files_.token_file));
  std::vector<HashedToken> fresh;
  fresh.reserve(tokens.size());
  for (const Token& token : tokens) fresh.push_back({Hash(token.secret), token.expiry});
  Replace(tokens_, fresh, files_.token_file);
  return absl::OkStatus();
}

Verdict Keyring::CheckToken(std::string_view secret, absl::Time now) const {
  if (secret.empty()) return Verdict::kMissing;
  const Digest digest = Hash(secret);
  bool known = false;
  bool valid = false;
  const std::scoped_lock lock(mutex_);
  for (const HashedToken& token : tokens_) {
    const bool same = CRYPTO_memcmp(digest.data(), token.digest.data(), digest.size()) == 0;
    const bool current = now < token.expiry;
    known |= same;
    valid |= same && current;
  }
  if (!known) return Verdict::kWrong;
  return valid ? Verdict::kValid : Verdict::kExpired;
}

Verdict Keyring::CheckCertificate(std::string_view pem, absl::Time now) {
  if (pem.empty()) return Verdict::kMissing;
  const std::scoped_lock lock(mutex_);
  if (client_expiries_.size() > kMaxKnownClients) client_expiries_.clear();
  const auto [entry, added] = client_expiries_.try_emplace(std::string(pem));
  if (added) entry->second = ExpiryOf(pem).value_or(absl::InfinitePast());
  return now <= entry->second ? Verdict::kValid : Verdict::kExpired;
}

bool Keyring::has_tokens() const {
  const std::scoped_lock lock(mutex_);
  return !tokens_.empty();
}

absl::Time Keyring::certificate_expiry() const {
  const std::scoped_lock lock(mutex_);
  return identity_.expiry;
}

}  // namespace deformd::server

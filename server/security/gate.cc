#include "server/security/gate.h"

#include <array>
#include <atomic>
#include <span>
#include <thread>

#include <absl/log/log.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/time/clock.h>
#include <grpc/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include "kernels/core/error.h"
#include "server/engine/sleep.h"
#include "server/security/keyring.h"

namespace deformd::server {
namespace {

constexpr std::array<std::string_view, 4> kVerdictNames = {"valid", "missing", "wrong", "expired"};

using Headers = std::span<const grpc_metadata>;

// gRPC's C++ layer lets only TLS have a processor, and copies the headers for it. Its core does
// neither.
class CoreCredentials final : public grpc::ServerCredentials {
 public:
  CoreCredentials(grpc_server_credentials* core, grpc_auth_metadata_processor processor)
      : ServerCredentials(core) {
    grpc_server_credentials_set_auth_metadata_processor(core, processor);
  }
};

std::string_view View(const grpc_slice& text) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(text)), GRPC_SLICE_LENGTH(text)};
}

std::string_view TokenOf(Headers headers) {
  for (const grpc_metadata& header : headers) {
    const std::string_view value = View(header.value);
    if (View(header.key) == kTokenHeader && absl::StartsWithIgnoreCase(value, kTokenPrefix)) {
      return absl::StripAsciiWhitespace(value.substr(kTokenPrefix.size()));
    }
  }
  return "";
}

std::string_view CertificateOf(const grpc_auth_context* peer) {
  grpc_auth_property_iterator found =
      grpc_auth_context_find_properties_by_name(peer, GRPC_X509_PEM_CERT_PROPERTY_NAME);
  const grpc_auth_property* const pem = grpc_auth_property_iterator_next(&found);
  return pem == nullptr ? "" : std::string_view(pem->value, pem->value_length);
}

class FileGate final : public Gate {
 public:
  explicit FileGate(const SecurityOptions& options) : keyring_(options) {}

  absl::Status Start() {
    ABSL_RETURN_IF_ERROR(keyring_.Reload());
    if (!files().token_file.empty() && !keyring_.has_tokens()) {
      return InvalidArgument(files().token_file, " holds no token");
    }
    if (files().encrypts() || files().authenticates()) {
      reloader_ = std::jthread([this](const std::stop_token& stop) { FollowFiles(stop); });
    }
    return absl::OkStatus();
  }

  std::shared_ptr<grpc::ServerCredentials> Credentials() override {
    return std::make_shared<CoreCredentials>(
        files().encrypts() ? Tls() : grpc_insecure_server_credentials_create(),
        grpc_auth_metadata_processor{.process = Process, .destroy = nullptr, .state = this});
  }

  void Close() override { closed_ = true; }

  GateStats stats() const override {
    const auto count = [&](Verdict verdict) { return refused_[static_cast<int>(verdict)].load(); };
    return {count(Verdict::kMissing), count(Verdict::kWrong), count(Verdict::kExpired), stale_,
            files().encrypts() ? std::optional(keyring_.certificate_expiry()) : std::nullopt};
  }

 private:
  const SecurityOptions& files() const { return keyring_.files(); }

  static void Process(void* gate, grpc_auth_context* peer, const grpc_metadata* headers,
                      size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
    const absl::Status status = static_cast<FileGate*>(gate)->Admit({headers, count}, peer);
    done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
         std::string(status.message()).c_str());
  }

  grpc_server_credentials* Tls() const {
    auto options =
        grpc::experimental::TlsServerCredentialsOptions::Create(keyring_.provider()).value();
    if (!files().client_ca_file.empty()) {
      options.set_root_certificate_provider(keyring_.provider());
      options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    }
    return grpc_tls_server_credentials_create(options.c_credentials_options());
  }

  absl::Status Admit(Headers headers, const grpc_auth_context* peer) {
    if (!files().client_ca_file.empty()) {
      ABSL_RETURN_IF_ERROR(Enforce("client certificate",
                                   keyring_.CheckCertificate(CertificateOf(peer), absl::Now())));
    }
    if (!files().token_file.empty()) {
      ABSL_RETURN_IF_ERROR(
          Enforce("bearer token", keyring_.CheckToken(TokenOf(headers), absl::Now())));
    }
    return closed_ ? ShuttingDown() : absl::OkStatus();
  }

  absl::Status Enforce(std::string_view credential, Verdict verdict) {
    if (verdict == Verdict::kValid) return absl::OkStatus();
    const int index = static_cast<int>(verdict);
    ++refused_[index];
    const std::string reason = absl::StrCat("the ", credential, " is ", kVerdictNames[index]);
    LOG_EVERY_N_SEC(WARNING, 1) << "refused a call: " << reason;
    return absl::UnauthenticatedError(reason);
  }

  void FollowFiles(const std::stop_token& stop) {
    for (absl::Status last; SleepFor(kReloadInterval, stop);) {
      const absl::Status status = keyring_.Reload();
      LOG_IF(WARNING, !status.ok() && status != last)
          << "kept the earlier credentials: " << status.message();
      stale_ = !status.ok();
      last = status;
    }
  }

  Keyring keyring_;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> stale_ = false;
  std::array<std::atomic<int64_t>, kVerdictNames.size()> refused_ = {};
  std::jthread reloader_;  // Last, so that it ends first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Gate>> Gate::Open(const SecurityOptions& options) {
  if (options.encrypts() == options.key_file.empty() ||
      (!options.encrypts() && !options.client_ca_file.empty())) {
    return InvalidArgument("TLS needs both --tls-cert and --tls-key");
  }
  auto gate = std::make_unique<FileGate>(options);
  ABSL_RETURN_IF_ERROR(gate->Start());
  return gate;
}

}  // namespace deformd::server

#pragma once

#include <CLI/CLI.hpp>

#include "client/credentials.h"

namespace deformd::cli {

// Each can also come from the environment, as the Python client's do.
inline void AddCredentialFlags(CLI::App& app, CredentialOptions& options) {
  constexpr char kGroup[] = "Credentials";
  const auto add = [&](const char* name, const char* variable, std::string& value, const char* form,
                       const std::string& help) {
    app.add_option(name, value, help + " [$" + variable + "]")
        ->envname(variable)
        ->option_text(form)
        ->group(kGroup);
  };
  app.add_flag("--tls", options.tls, "Use TLS, as each --tls-* option implies")->group(kGroup);
  add("--tls-ca", "DEFORMD_TLS_CA", options.ca_file, "FILE", "Who signs servers' certificates");
  add("--tls-cert", "DEFORMD_TLS_CERT", options.certificate_file, "FILE", "For mutual TLS");
  add("--tls-key", "DEFORMD_TLS_KEY", options.key_file, "FILE", "That certificate's key");
  add("--tls-server-name", "DEFORMD_TLS_SERVER_NAME", options.server_name, "NAME",
      "The name on servers' certificates");
  add("--token-file", "DEFORMD_TOKEN_FILE", options.token_file, "FILE", "Holds a bearer token");
}

}  // namespace deformd::cli

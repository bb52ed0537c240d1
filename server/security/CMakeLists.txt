deformd_library(security
  SOURCES gate.cc keyring.cc
  PUBLIC absl::time deformd::core
  PRIVATE absl::log deformd::proto OpenSSL::Crypto)

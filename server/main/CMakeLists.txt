deformd_program(deformd
  SOURCES flags.cc main.cc
  LINK deformd::metrics deformd::rpc CLI11::CLI11 absl::log absl::log_globals absl::log_initialize)

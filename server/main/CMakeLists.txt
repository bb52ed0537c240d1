deformd_program(deformd
  SOURCES flags.cc main.cc
  LINK deformd::lifecycle deformd::metrics deformd::rpc CLI11::CLI11 absl::log)

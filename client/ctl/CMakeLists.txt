deformd_program(deformctl
  SOURCES main.cc ops_command.cc run_command.cc
  LINK absl::log_globals absl::log_initialize absl::str_format CLI11::CLI11 deformd::client
    deformd::cli deformd::files)
# Parsing a command line takes far longer to optimise than to run.
set_property(SOURCE main.cc PROPERTY COMPILE_OPTIONS -O0)

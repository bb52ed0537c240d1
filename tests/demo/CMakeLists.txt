deformd_program(deformd-demo
  COMPONENT tests
  SOURCES main.cc round.cc
  LINK absl::str_format CLI11::CLI11 deformd::cli deformd::client deformd::process
    deformd::reference deformd::workloads)
# Parsing a command line takes far longer to optimise than to run.
set_property(SOURCE main.cc PROPERTY COMPILE_OPTIONS -O0)

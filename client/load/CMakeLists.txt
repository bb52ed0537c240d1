deformd_library(load
  SOURCES argmax.cc checker.cc driver.cc html_report.cc json_report.cc plot.cc results.cc run.cc
    schedule.cc shared_traffic.cc text_report.cc traffic.cc
  PUBLIC deformd::client
  PRIVATE absl::str_format deformd::cli deformd::files deformd::ops deformd::workloads)

deformd_program(deformd-load
  SOURCES main.cc
  LINK absl::log_globals absl::log_initialize CLI11::CLI11 deformd::cli deformd::files deformd::load)

# What runs once takes far longer to optimise than to run.
set_property(SOURCE html_report.cc json_report.cc main.cc plot.cc run.cc text_report.cc traffic.cc
  PROPERTY COMPILE_OPTIONS -O0)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report.css)
file(READ report.css style)
file(CONFIGURE OUTPUT report_css.inc CONTENT "R\"css(@style@)css\"\n" @ONLY)
target_include_directories(deformd_load PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

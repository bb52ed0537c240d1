deformd_library(process
  SOURCES process.cc server_process.cc
  PUBLIC absl::time deformd::core)

deformd_test(e2e_test
  SOURCES deformctl_test.cc served_test.cc serving_test.cc shared_memory_test.cc startup_test.cc
  LINK deformd::client deformd::conformance deformd::files deformd::op_testing deformd::process)
add_dependencies(e2e_test deformctl deformd deformd-demo deformd-load)

deformd_library(process
  SOURCES process.cc server_process.cc
  PUBLIC absl::time deformd::core)

deformd_library(served_test
  SOURCES served_test.cc
  PUBLIC deformd::client deformd::op_testing deformd::process)
target_compile_options(deformd_served_test PRIVATE -O0)

deformd_test(e2e_test
  SOURCES deformctl_test.cc serving_test.cc shared_memory_test.cc startup_test.cc
  LINK deformd::conformance deformd::files deformd::served_test)
add_dependencies(e2e_test deformctl deformd deformd-demo deformd-load)

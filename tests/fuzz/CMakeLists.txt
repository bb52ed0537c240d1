deformd_library(fuzz_targets
  SOURCES draft.cc files.cc requests.cc
  PRIVATE absl::check deformd::client deformd::files deformd::inference_proto deformd::proto
    deformd::rpc deformd::workloads)
target_compile_options(deformd_fuzz_targets PRIVATE -O0)

deformd_test(fuzz_test
  SOURCES fuzz_test.cc
  LINK absl::log_globals deformd::fuzz_targets)

# scripts/fuzz builds this with clang.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "fuzzer-no-link")
  add_executable(deformd-fuzz main.cc)
  target_link_libraries(deformd-fuzz PRIVATE
    absl::check absl::log_globals absl::log_initialize deformd::fuzz_targets)
  target_include_directories(deformd-fuzz PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_options(deformd-fuzz PRIVATE -fsanitize=fuzzer)
endif()

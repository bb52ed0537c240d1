deformd_library(test_main
  SOURCES main.cc
  PUBLIC GTest::gmock GTest::gtest
  PRIVATE absl::log_globals absl::log_initialize)

# Runs operators in-process, for tests and benchmarks.
deformd_library(device_batch
  SOURCES device_batch.cc
  PUBLIC deformd::ops)

deformd_library(op_testing
  SOURCES op_testing.cc
  PUBLIC deformd::device_batch deformd::reference deformd::workloads GTest::gmock)

deformd_library(gradient_testing
  SOURCES gradient_testing.cc
  PUBLIC deformd::op_testing)
target_compile_options(deformd_gradient_testing PRIVATE -O0)

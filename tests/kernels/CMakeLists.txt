deformd_test(kernels_test
  SOURCES core/core_test.cc ops/plan_test.cc runtime/device_test.cc runtime/host_test.cc
  LINK deformd::op_testing)

add_subdirectory(ops)

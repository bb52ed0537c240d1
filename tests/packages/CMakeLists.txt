deformd_test(operation_test
  SOURCES operation_test.cc
  LINK deformd::kernels deformd::op_testing)
if(DEFORMD_CUDA)
  target_link_libraries(operation_test PRIVATE CUDA::cudart)
  target_compile_definitions(operation_test PRIVATE DEFORMD_CUDA)
endif()

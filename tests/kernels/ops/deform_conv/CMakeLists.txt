deformd_test(deform_conv_test
  SOURCES backward_test.cc conv_case.cc cpu_test.cc large_test.cc layer_test.cc pack_test.cc
    special_values_test.cc validate_test.cc
  LINK deformd::gradient_testing)
if(DEFORMD_CUDA)
  target_sources(deform_conv_test PRIVATE gpu_planning_test.cc)
  target_link_libraries(deform_conv_test PRIVATE deformd::deform_conv)
endif()

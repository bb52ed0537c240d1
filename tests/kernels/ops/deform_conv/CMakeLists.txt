deformd_test(deform_conv_test
  SOURCES conv_case.cc cpu_test.cc forward_test.cc large_test.cc special_values_test.cc validate_test.cc
  LINK deformd::op_testing)

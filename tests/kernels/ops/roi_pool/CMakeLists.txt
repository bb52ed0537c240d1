deformd_test(roi_pool_test
  SOURCES pool_case.cc roi_pool_test.cc special_values_test.cc
  LINK deformd::gradient_testing)

deformd_test(border_align_test
  SOURCES border_align_test.cc
  LINK deformd::gradient_testing)

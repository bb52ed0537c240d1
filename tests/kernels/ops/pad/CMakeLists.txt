deformd_test(pad_test
  SOURCES pad_test.cc
  LINK deformd::gradient_testing)

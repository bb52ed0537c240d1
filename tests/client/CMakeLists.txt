deformd_test(files_test
  SOURCES files_test.cc
  LINK deformd::files)

deformd_test(files_test
  SOURCES files_test.cc
  LINK deformd::files)

deformd_test(client_test
  SOURCES client_test.cc
  LINK deformd::client deformd::proto)

add_subdirectory(load)

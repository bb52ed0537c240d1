deformd_test(soak_test
  SOURCES mixed_client.cc soak_test.cc
  LINK absl::str_format deformd::inference_proto deformd::proto deformd::served_test)
add_dependencies(soak_test deformd deformd-load)

deformd_library(conformance
  SOURCES conformance_case.cc
  PUBLIC deformd::core
  PRIVATE deformd::files deformd::reference nlohmann_json::nlohmann_json)

deformd_test(conformance_test
  SOURCES conformance_test.cc
  LINK deformd::conformance deformd::op_testing)

deformd_library(workloads
  SOURCES deform_conv_workload.cc pad_workload.cc pooling_workload.cc random_tensors.cc samples.cc
    workload.cc
  PUBLIC deformd::core nlohmann_json::nlohmann_json
  PRIVATE absl::random_distributions)

# The presets are compiled in, so that the programs work from any folder.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS workloads.json)
file(READ workloads.json presets)
file(CONFIGURE OUTPUT presets.inc CONTENT "R\"json(@presets@)json\"\n" @ONLY)
target_include_directories(deformd_workloads PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
install(FILES workloads.json DESTINATION share/deformd COMPONENT tests)

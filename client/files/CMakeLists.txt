deformd_library(files
  SOURCES input_file.cc npy.cc npy_header.cc safetensors.cc staged_file.cc tensor_file.cc
  PUBLIC deformd::core
  PRIVATE absl::random_random nlohmann_json::nlohmann_json)

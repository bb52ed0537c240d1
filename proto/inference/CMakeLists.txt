set(generated ${CMAKE_CURRENT_BINARY_DIR}/inference.pb.h ${CMAKE_CURRENT_BINARY_DIR}/inference.pb.cc)
add_custom_command(
  OUTPUT ${generated}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --cpp_out=.. inference/inference.proto
  DEPENDS inference.proto)
add_custom_target(deformd_inference_generated DEPENDS ${generated})
add_dependencies(deformd_generated deformd_inference_generated)

deformd_library(inference_proto
  SOURCES ${generated}
  PUBLIC protobuf::libprotobuf)
add_dependencies(deformd_inference_proto deformd_inference_generated)
target_include_directories(deformd_inference_proto SYSTEM PUBLIC
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/proto>)
install(FILES inference.proto DESTINATION share/deformd/proto/inference COMPONENT programs)

deformd_library(client
  SOURCES client.cc server_info.cc weight_handle.cc
    transport/connection.cc transport/connection_pool.cc transport/messages.cc
    transport/output_memory.cc
  PUBLIC absl::any_invocable absl::time deformd::core
  PRIVATE deformd::proto)

add_subdirectory(cli)
add_subdirectory(ctl)
add_subdirectory(files)
add_subdirectory(load)
add_subdirectory(workloads)

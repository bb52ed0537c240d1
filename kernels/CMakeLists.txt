find_package(dnnl REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_subdirectory(core)
add_subdirectory(runtime)
add_subdirectory(ops)

# The entry point for programs that run operators themselves.
deformd_library(kernels
  SOURCES operation.cc
  PUBLIC deformd::runtime
  PRIVATE absl::cleanup deformd::ops)
if(DEFORMD_CUDA)
  target_link_libraries(deformd_kernels PRIVATE CUDA::cudart)
  target_compile_definitions(deformd_kernels PRIVATE DEFORMD_CUDA)
endif()
add_dependencies(programs deformd_kernels)

cmake_minimum_required(VERSION 3.28)
project(deformd VERSION 0.1.0 LANGUAGES CXX)

option(DEFORMD_CUDA "Build the CUDA back end" ON)
option(DEFORMD_TESTS "Build the tests, the benchmarks and the demo" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)

add_subdirectory(kernels)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
include(cmake/Package.cmake)
if(DEFORMD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

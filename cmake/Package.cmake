# The component "library": what find_package(deformd) needs, beside the libraries themselves.

include(CMakePackageConfigHelpers)

file(GLOB headers RELATIVE ${PROJECT_SOURCE_DIR} client/*.h client/files/*.h kernels/*.h
  kernels/core/*.h)
list(APPEND headers kernels/runtime/buffer.h kernels/runtime/device.h kernels/runtime/stream.h)
foreach(header IN LISTS headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/deformd/${folder} COMPONENT library)
endforeach()

set(version_file ${PROJECT_BINARY_DIR}/deformdConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion)
install(FILES cmake/deformdConfig.cmake ${version_file} DESTINATION lib/cmake/deformd
  COMPONENT library)
install(EXPORT deformdTargets NAMESPACE deformd:: DESTINATION lib/cmake/deformd COMPONENT library)

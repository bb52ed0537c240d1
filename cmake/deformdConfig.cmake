# Gives deformd::client, deformd::files and deformd::kernels.

include(CMakeFindDependencyMacro)
find_dependency(absl)
find_dependency(hwy)
# Only deformd::client needs these.
find_package(Protobuf CONFIG QUIET)
find_package(gRPC CONFIG QUIET)

include(${CMAKE_CURRENT_LIST_DIR}/deformdTargets.cmake)

# The libraries that deformd's own use lie beside Abseil's, where a linker with a sysroot does not look.
set_property(TARGET deformd::core PROPERTY INTERFACE_LINK_OPTIONS
  "LINKER:-rpath-link,$<TARGET_FILE_DIR:absl::status>")

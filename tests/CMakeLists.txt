find_package(GTest CONFIG REQUIRED)

add_subdirectory(reference)
add_subdirectory(support)

add_subdirectory(client)
add_subdirectory(conformance)
add_subdirectory(demo)
add_subdirectory(e2e)
add_subdirectory(kernels)
add_subdirectory(server)
add_subdirectory(bench)

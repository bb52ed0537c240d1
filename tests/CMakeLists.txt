find_package(GTest CONFIG REQUIRED)

add_subdirectory(reference)
add_subdirectory(support)

add_subdirectory(client)
add_subdirectory(conformance)
add_subdirectory(demo)
add_subdirectory(e2e)
add_subdirectory(kernels)
add_subdirectory(packages)
add_subdirectory(python)
add_subdirectory(server)
add_subdirectory(bench)
add_subdirectory(bench/interfaces)

# What gpu-check needs in a bundle: itself, and the programs to run under compute-sanitizer.
install(PROGRAMS ../scripts/gpu-check ../scripts/run-tests TYPE BIN COMPONENT tests)
get_property(kernel_tests GLOBAL PROPERTY DEFORMD_KERNEL_TESTS)
list(JOIN kernel_tests "\n" kernel_tests)
file(GENERATE OUTPUT kernel-tests.txt CONTENT "${kernel_tests}\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kernel-tests.txt DESTINATION share/deformd COMPONENT tests)

find_package(dnnl REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_subdirectory(core)
add_subdirectory(runtime)
add_subdirectory(ops)

# One-call declarations of the project's libraries, programs and tests.

add_custom_target(programs)

# deformd_library(NAME SOURCES ... [CUDA_SOURCES ...] [PUBLIC ...] [PRIVATE ...])
# Declares deformd::NAME. CUDA_SOURCES are left out of builds without CUDA.
function(deformd_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;CUDA_SOURCES;PUBLIC;PRIVATE")
  # Shared, so that a bundle holds the GPU code once and not in every program.
  add_library(deformd_${name} SHARED ${arg_SOURCES})
  set_target_properties(deformd_${name} PROPERTIES DEFINE_SYMBOL "" EXPORT_NAME ${name})
  add_library(deformd::${name} ALIAS deformd_${name})
  target_include_directories(deformd_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include/deformd>)
  target_compile_features(deformd_${name} INTERFACE cxx_std_20)
  target_link_libraries(deformd_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(DEFORMD_CUDA AND arg_CUDA_SOURCES)
    target_sources(deformd_${name} PRIVATE ${arg_CUDA_SOURCES})
    target_link_libraries(deformd_${name} PRIVATE CUDA::cudart CUDA::cublasLt)
    target_compile_definitions(deformd_${name} PRIVATE DEFORMD_CUDA)
  endif()
  cmake_path(RELATIVE_PATH CMAKE_CURRENT_SOURCE_DIR BASE_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE folder)
  if(NOT folder MATCHES "^tests")
    install(TARGETS deformd_${name} EXPORT deformdTargets DESTINATION lib COMPONENT library)
  endif()
endfunction()

# deformd_program(NAME SOURCES ... LINK ... [COMPONENT ...])
# A program that users run. It ships in every bundle, or with COMPONENT tests in those with tests.
function(deformd_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "COMPONENT" "SOURCES;LINK")
  if(NOT arg_COMPONENT)
    set(arg_COMPONENT programs)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
  add_dependencies(programs ${name})
  install(TARGETS ${name} COMPONENT ${arg_COMPONENT})
endfunction()

# deformd_test(NAME SOURCES ... LINK ...)
# A GoogleTest program. NAME ends in _test, which is how scripts/run-tests finds it.
function(deformd_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE deformd::test_main ${arg_LINK})
  # Assertions take longer to optimise than to run.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  install(TARGETS ${name} COMPONENT tests)
  if(CMAKE_CURRENT_SOURCE_DIR MATCHES "/tests/(kernels/ops/|conformance)")
    set_property(GLOBAL APPEND PROPERTY DEFORMD_KERNEL_TESTS ${name})
  endif()
endfunction()

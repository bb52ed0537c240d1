deformd_library(benchmark
  SOURCES benchmark.cc report.cc stopwatch.cc
  CUDA_SOURCES spin.cu
  PUBLIC deformd::device_batch deformd::workloads
  PRIVATE deformd::reference)

deformd_program(deformd-bench
  SOURCES main.cc
  LINK deformd::benchmark absl::log_initialize CLI11::CLI11 DNNL::dnnl
  COMPONENT tests)
# Parsing options takes longer to optimise than to run.
target_compile_options(deformd-bench PRIVATE -O0)

deformd_test(benchmark_test
  SOURCES benchmark_test.cc
  LINK deformd::benchmark deformd::op_testing)

install(PROGRAMS compare.py DESTINATION share/deformd COMPONENT tests)
install(FILES pad_pooling_shapes.json DESTINATION share/deformd COMPONENT tests)
install(DIRECTORY peers DESTINATION share/deformd COMPONENT tests PATTERN __pycache__ EXCLUDE)

add_subdirectory(serving)

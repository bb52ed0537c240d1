deformd_library(saboteur
  SOURCES saboteur.cc
  CUDA_SOURCES bad_kernels.cu interposer.cc)

deformd_test(fault_test
  SOURCES fault_test.cc
  LINK deformd::saboteur deformd::served_test gRPC::grpc++)
add_dependencies(fault_test deformd)

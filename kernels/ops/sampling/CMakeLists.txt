# What BorderAlign and RoI pooling share. Padding uses its conversions of rows.
deformd_library(sampling
  SOURCES blocked.cc blocked_cpu.cc feature_map.cc vectors.cc
  CUDA_SOURCES blocked_cuda.cc blocked_kernel.cu
  PUBLIC deformd::op_support)

# Highway compiles for AVX-512, AVX2 and SSE2. Its other targets add nothing that this code uses.
target_compile_definitions(deformd_sampling PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")

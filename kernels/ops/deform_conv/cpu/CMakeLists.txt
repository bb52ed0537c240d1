target_sources(deformd_deform_conv PRIVATE
  arrange.cc backward.cc backward_request.cc blocking.cc forward.cc forward_launch.cc
  gradient_blocking.cc gradient_sampling.cc gradient_tile.cc matrix_copy.cc offset_stage.cc
  product_float32.cc product_float64.cc sampling.cc tasks.cc tile.cc tile_table.cc)
target_link_libraries(deformd_deform_conv PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)

# Highway compiles for AVX-512, AVX2 and SSE2. Its other targets add nothing that this code uses.
target_compile_definitions(deformd_deform_conv PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")

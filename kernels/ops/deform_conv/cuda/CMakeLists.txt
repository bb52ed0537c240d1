target_sources(deformd_deform_conv PRIVATE
  blocking.cc columns_path.cc conv_kernel.cc fused_path.cc slices.cc
  columns.cu finish.cu fused_mma.cu pack.cu stage.cu)
target_link_libraries(deformd_deform_conv PRIVATE CUDA::cudart)
target_compile_definitions(deformd_deform_conv PRIVATE DEFORMD_CUDA)

# wgmma exists on sm_90a alone, so it is built for that whatever the other kernels are built for.
deformd_library(deform_conv_hopper SOURCES fused_wgmma.cu)
set_property(TARGET deformd_deform_conv_hopper PROPERTY CUDA_ARCHITECTURES 90a-real)
target_link_libraries(deformd_deform_conv PRIVATE deformd::deform_conv_hopper)

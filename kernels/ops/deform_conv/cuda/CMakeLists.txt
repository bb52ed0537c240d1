target_sources(deformd_deform_conv PRIVATE
  blocking.cc columns_path.cc convolution.cc forward_kernel.cc fused_path.cc pack_layer.cc paths.cc
  slices.cc staging.cc
  columns.cu finish.cu fused_mma.cu pack.cu stage.cu
  backward/backward_kernel.cc backward/division.cc backward/pass.cc
  backward/arrange.cu backward/input_gradient.cu backward/invert.cu backward/point_gradients.cu
  backward/weights.cu)
target_link_libraries(deformd_deform_conv PRIVATE CUDA::cudart)
target_compile_definitions(deformd_deform_conv PRIVATE DEFORMD_CUDA)

# wgmma exists on sm_90a alone, so it is built for that whatever the other kernels are built for.
deformd_library(deform_conv_hopper SOURCES fused_wgmma.cu)
set_property(TARGET deformd_deform_conv_hopper PROPERTY CUDA_ARCHITECTURES 90a-real)
target_link_libraries(deformd_deform_conv PRIVATE deformd::deform_conv_hopper)

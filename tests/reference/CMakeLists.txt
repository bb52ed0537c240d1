deformd_library(reference
  SOURCES border_align_reference.cc convolution.cc deform_conv_backward_reference.cc
    deform_conv_reference.cc pad_reference.cc reference.cc roi_pool_reference.cc
  PUBLIC deformd::core)

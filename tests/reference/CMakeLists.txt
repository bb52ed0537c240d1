deformd_library(reference
  SOURCES deform_conv_reference.cc reference.cc
  PUBLIC deformd::core)

deformd_library(cli
  SOURCES cli.cc
  PUBLIC deformd::core
  PRIVATE deformd::files)

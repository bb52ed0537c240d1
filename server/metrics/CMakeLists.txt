find_package(prometheus-cpp CONFIG REQUIRED)

deformd_library(metrics
  SOURCES exporter.cc metrics.cc
  PUBLIC deformd::engine deformd::security prometheus-cpp::core prometheus-cpp::pull)

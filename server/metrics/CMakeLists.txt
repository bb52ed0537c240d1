find_package(prometheus-cpp CONFIG REQUIRED)

deformd_library(metrics
  SOURCES exporter.cc metrics.cc page_server.cc
  PUBLIC deformd::engine deformd::security prometheus-cpp::core)

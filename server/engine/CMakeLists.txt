find_package(Threads REQUIRED)

deformd_library(engine
  SOURCES
    admission.cc budget.cc device_mirror.cc engine.cc lane.cc memory_limits.cc packed_weights.cc
    request.cc
  PUBLIC deformd::batching deformd::ops Threads::Threads
  PRIVATE absl::log)

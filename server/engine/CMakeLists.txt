find_package(Threads REQUIRED)

deformd_library(engine
  SOURCES
    admission.cc budget.cc device_mirror.cc device_watch.cc engine.cc lane.cc memory_limits.cc
    packed_weights.cc placement.cc region_registry.cc request.cc rooms.cc shared_region.cc
  PUBLIC deformd::batching deformd::ops Threads::Threads
  PRIVATE absl::log)

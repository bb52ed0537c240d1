deformd_library(batching
  SOURCES batch_queue.cc
  PUBLIC absl::time)

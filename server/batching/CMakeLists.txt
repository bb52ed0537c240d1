deformd_library(batching
  SOURCES batch_queue.cc
  PUBLIC absl::btree absl::flat_hash_map absl::time)

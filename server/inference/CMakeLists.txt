# Part of the RPC layer: it shares that layer's port and calls.
target_sources(deformd_rpc PRIVATE
  infer_stream.cc inference.cc inference_service.cc models.cc queries.cc
  statistics.cc translate.cc wire.cc)
target_link_libraries(deformd_rpc PRIVATE deformd::inference_proto)

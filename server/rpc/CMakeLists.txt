deformd_library(rpc
  SOURCES call.cc messages.cc outbox.cc rpc_server.cc share_call.cc stream_session.cc
  PUBLIC deformd::engine
  PRIVATE absl::check deformd::proto gRPC::grpc++_reflection)

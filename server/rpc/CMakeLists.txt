deformd_library(rpc
  SOURCES call.cc heap_trimmer.cc listen.cc messages.cc outbox.cc probe_server.cc rpc_server.cc
    share_call.cc stream_session.cc unix_watchdog.cc
  PUBLIC deformd::engine deformd::security
  PRIVATE absl::check deformd::proto gRPC::grpc++_reflection)

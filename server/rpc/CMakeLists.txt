deformd_library(rpc
  SOURCES call.cc gatherings.cc listen.cc memory_guard.cc messages.cc outbox.cc planner.cc
    probe_server.cc read_valve.cc rpc_server.cc share_call.cc stream_call.cc stream_session.cc
    unary_call.cc unix_watchdog.cc valved_sockets.cc
  PUBLIC deformd::engine deformd::security
  PRIVATE absl::check deformd::proto gRPC::grpc++_reflection)

#pragma once

#include <cstdint>
#include <fstream>
#include <memory>
#include <thread>

#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include "kernels/runtime/device.h"
#include "server/rpc/gatherings.h"
#include "server/rpc/headroom.h"
#include "server/rpc/read_valve.h"

namespace deformd::server {

// Keeps what gRPC holds of clients' messages under two quotas.
//
// gRPC gathers each message whole before the server can refuse it. Its own ResourceQuota acts only
// after the fact, resets calls at random and then refuses every new one for seconds. So this stops
// reading the sockets and sheds calls itself, and turns to that only when shedding does not help.
class MemoryGuard {
 public:
  MemoryGuard(int64_t quota, const Device& device, Gatherings& gatherings);

  void Install(grpc::ServerBuilder& builder) const;

 private:
  int64_t ResidentOutsidePool();
  void Watch(const std::stop_token& stop);
  // Gives whether reading may go on.
  bool Review();

  const int64_t quota_;
  const Device& device_;
  Gatherings& gatherings_;
  const std::shared_ptr<ReadValve> valve_ = std::make_shared<ReadValve>();
  grpc::ResourceQuota last_resort_;
  std::ifstream sizes_{"/proc/self/statm"};  // Kept open, since a flood can take every descriptor.
  Headroom headroom_;
  int64_t last_read_ = 0;
  bool frugal_ = false;  // The heap is returning what is freed.
  std::jthread thread_;  // Last, so that it ends first.
};

}  // namespace deformd::server

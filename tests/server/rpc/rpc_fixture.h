#pragma once

#include <memory>

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include "deformd/v1/deformd.grpc.pb.h"
#include "proto/convert.h"
#include "server/rpc/rpc_server.h"
#include "tests/server/support/convolutions.h"
#include "tests/server/support/engine_fixture.h"

namespace deformd::server {

// A server on loopback with one CPU lane, and a bare stub for it.
class RpcTest : public testing::Test {
 protected:
  static constexpr int64_t kPoolBytes = 64 * kMiB;
  static constexpr int kMaxMessageBytes = 4 * kMiB;

  void SetUp() override { Start(recorder_); }
  void TearDown() override;

  void Start(Observer& observer);
  void Listen(RpcOptions options);  // In place of the last server.
  void Connect(const std::string& address);

  absl::StatusOr<v1::RunResponse> Run(const v1::RunRequest& request);
  v1::DescribeResponse Describe();

  void AwaitQueued(int requests);
  void AwaitEmptyBudget();

  Convolutions layer_;
  Recorder recorder_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<RpcServer> server_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::OperatorService::Stub> stub_;
};

v1::RunRequest Encode(const HostRequest& request);
v1::Tensor& InputOf(v1::RunRequest& message, std::string_view name);

// Gives the weights their digests, with or without their bytes.
v1::RunRequest WithDigests(v1::RunRequest message, Weights weights);

// A request of a few kilobytes whose output holds `mebibytes`.
HostRequest LargeOutput(int64_t mebibytes);

// Whether `response` is the right answer to `request`.
absl::Status Check(const HostRequest& request, const absl::StatusOr<v1::RunResponse>& response);

}  // namespace deformd::server

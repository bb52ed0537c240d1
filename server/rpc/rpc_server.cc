#include "server/rpc/rpc_server.h"

#include <absl/strings/strip.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "deformd/v1/deformd.grpc.pb.h"
#include "kernels/core/error.h"
#include "proto/convert.h"
#include "server/rpc/messages.h"
#include "server/rpc/stream_session.h"

namespace deformd::server {
namespace {

class UnaryCall final : public grpc::ServerUnaryReactor {
 public:
  UnaryCall(Engine& engine, const Call::Terms& terms, v1::RunResponse& response)
      : deadline_(terms.deadline),
        call_(std::make_shared<Call>(engine, terms,
                                     [this, &response](absl::StatusOr<v1::RunResponse> result) {
                                       const grpc::Status status = ToGrpc(result.status());
                                       if (result.ok()) response = *std::move(result);
                                       Finish(status);
                                     })) {}

  void Start(const v1::RunRequest& request) { call_->Start(request); }

  void OnCancel() override {
    // The client's clock started first, so it gives up just before the deadline seen here.
    const bool expired = absl::Now() + absl::Milliseconds(10) >= deadline_;
    call_->Abort(expired ? absl::DeadlineExceededError("the call's deadline passed")
                         : absl::CancelledError("the call was cancelled"));
  }

  void OnDone() override { delete this; }

 private:
  const absl::Time deadline_;
  const std::shared_ptr<Call> call_;
};

class Service final : public v1::OperatorService::CallbackService {
 public:
  Service(Engine& engine, int64_t max_message_bytes)
      : engine_(engine),
        max_message_bytes_(max_message_bytes),
        description_(DescribeServer(engine, max_message_bytes)) {}

  grpc::ServerUnaryReactor* Run(grpc::CallbackServerContext* context, const v1::RunRequest* request,
                                v1::RunResponse* response) override {
    auto* const call = new UnaryCall(
        engine_, {absl::FromChrono(context->deadline()), max_message_bytes_}, *response);
    call->Start(*request);
    // Its bytes are copied, and gRPC would keep them until the call ends, outside the budget.
    const_cast<v1::RunRequest*>(request)->clear_inputs();
    return call;
  }

  grpc::ServerBidiReactor<v1::StreamRequest, v1::StreamResponse>* Stream(
      grpc::CallbackServerContext* /*context*/) override {
    const auto session = StreamSession::Open(engine_);
    const std::scoped_lock lock(mutex_);
    std::erase_if(sessions_, [](const auto& other) { return other.expired(); });
    sessions_.push_back(session);
    if (draining_) session->Drain();
    return session.get();
  }

  grpc::ServerUnaryReactor* Describe(grpc::CallbackServerContext* context,
                                     const v1::DescribeRequest* /*request*/,
                                     v1::DescribeResponse* response) override {
    *response = description_;
    grpc::ServerUnaryReactor* const reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

  // gRPC's shutdown would wait for idle streams, which only their clients end.
  void DrainStreams() {
    const std::scoped_lock lock(mutex_);
    draining_ = true;
    for (const std::weak_ptr<StreamSession>& weak : sessions_) {
      if (const std::shared_ptr<StreamSession> session = weak.lock()) session->Drain();
    }
  }

 private:
  Engine& engine_;
  const int64_t max_message_bytes_;
  const v1::DescribeResponse description_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<StreamSession>> sessions_;
  bool draining_ = false;
};

void SetLimits(const RpcOptions& options, const Engine& engine, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, options.max_connections);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, options.max_calls_per_connection);
  // Probing would grow the lookahead without bound. It also tunes the frame size, now set by hand.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, options.lookahead_bytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, options.lookahead_bytes);
  // A backstop: past it, gRPC resets calls at random.
  const int64_t quota =
      std::max(engine.device().host_usage().limit / 2, int64_t{8} * options.max_message_bytes);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(quota));
}

// gRPC replaces the socket at a path, even one that another server is listening on.
bool UnixSocketInUse(std::string_view address) {
  if (!absl::ConsumePrefix(&address, "unix:")) return false;
  sockaddr_un path{.sun_family = AF_UNIX, .sun_path = {}};
  address.copy(path.sun_path, sizeof(path.sun_path) - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
  const bool in_use = connect(probe, reinterpret_cast<const sockaddr*>(&path), sizeof(path)) == 0 ||
                      errno == EAGAIN;
  close(probe);
  return in_use;
}

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(Engine& engine, const RpcOptions& options)
      : service_(engine, options.max_message_bytes), address_(options.address) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address_, grpc::InsecureServerCredentials(), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    SetLimits(options, engine, builder);
    builder.RegisterService(&service_);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return;
    server_->GetHealthCheckService()->SetServingStatus(v1::OperatorService::service_full_name(),
                                                       true);
    if (!address_.starts_with("unix:")) {
      address_ = absl::StrCat(address_.substr(0, address_.rfind(':')), ":", port);
    }
  }

  ~GrpcServer() override { Drain(absl::ZeroDuration()); }

  bool serving() const { return server_ != nullptr; }

  const std::string& address() const override { return address_; }

  void Drain(absl::Duration grace) override {
    if (!serving()) return;
    server_->GetHealthCheckService()->Shutdown();
    service_.DrainStreams();
    server_->Shutdown(absl::ToChronoTime(absl::Now() + grace));
    server_.reset();
  }

 private:
  Service service_;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Engine& engine,
                                                            const RpcOptions& options) {
  if (!UnixSocketInUse(options.address)) {
    auto server = std::make_unique<GrpcServer>(engine, options);
    if (server->serving()) return server;
  }
  return absl::UnavailableError(absl::StrCat("cannot listen on ", Quote(options.address),
                                             ": it is in use, or this process may not bind it"));
}

}  // namespace deformd::server

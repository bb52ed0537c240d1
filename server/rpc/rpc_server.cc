#include "server/rpc/rpc_server.h"

#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>

#include "deformd/v1/deformd.grpc.pb.h"
#include "kernels/core/error.h"
#include "proto/convert.h"
#include "server/inference/inference_service.h"
#include "server/rpc/listen.h"
#include "server/rpc/memory_guard.h"
#include "server/rpc/messages.h"
#include "server/rpc/share_call.h"
#include "server/rpc/stream_session.h"
#include "server/rpc/unary_call.h"
#include "server/rpc/unix_watchdog.h"

namespace deformd::server {
namespace {

// How far a client may send ahead of a call's reader.
constexpr int64_t kMinLookahead = kFirstWindowBytes;
constexpr int64_t kMaxLookahead = 2 << 20;

// gRPC varies each connection's age by a tenth, and streams end before the least of that.
constexpr double kStreamAgeShare = 0.8;

int MaxStreams(const Engine& engine, const RpcOptions& options) {
  return std::clamp<int64_t>(engine.limits().lookahead_bytes / kMinLookahead, 1,
                             options.max_streams);
}

// For the messages that gRPC is still gathering.
int64_t Quota(const Engine& engine, const RpcOptions& options) {
  // With no message at all, busy connections' buffers and threads' heaps take up to this.
  constexpr int64_t kLeast = 128 << 20;
  return std::max(
      {engine.device().host_usage().limit / 4, int64_t{4} * options.max_message_bytes, kLeast});
}

grpc::ByteBuffer SerializeReply(const Reply& reply) {
  return SerializeNew<v1::RunResponse>(
      [&](v1::RunResponse& response) { EncodeReply(reply, /*chunked=*/false, response); });
}

std::shared_ptr<Call> StartRun(Frontend& frontend, grpc::ByteBuffer& wire, Call::Terms terms,
                               Respond respond) {
  const auto call = std::make_shared<Call>(
      frontend, std::move(terms), [respond = std::move(respond)](absl::StatusOr<Reply> reply) {
        reply.ok() ? respond(SerializeReply(*reply)) : respond(reply.status());
      });
  google::protobuf::Arena arena;
  auto& message = *google::protobuf::Arena::Create<v1::RunRequest>(&arena);
  const absl::Status parsed = Parse(wire, message);
  parsed.ok() ? call->Start(message) : call->Abort(parsed);
  return call;
}

using Api = v1::OperatorService;

class Service final
    : public Api::WithRawCallbackMethod_Stream<
          Api::WithCallbackMethod_Describe<Api::WithCallbackMethod_Share<Api::Service>>> {
 public:
  Service(Engine& engine, const RpcOptions& options)
      : gatherings_(options.stall_timeout),
        frontend_{engine,
                  options.max_message_bytes,
                  MaxStreams(engine, options),
                  options.stall_timeout,
                  options.max_connection_age * kStreamAgeShare,
                  RegionRegistry(engine.device().info(), options.regions),
                  gatherings_,
                  draining_.get_token()},
        description_(DescribeServer(frontend_)) {
    constexpr int kRun = 0;  // Its place in the service's definition.
    MarkMethodStreamed(kRun, nullptr);
    MarkMethodRawCallback(
        kRun, NewUnaryHandler(frontend_, std::bind_front(StartRun, std::ref(frontend_))));
  }

  StreamReactor* Stream(grpc::CallbackServerContext* context) override {
    return StartStreamSession(frontend_, *context);
  }

  grpc::ServerUnaryReactor* Describe(grpc::CallbackServerContext* context,
                                     const v1::DescribeRequest* /*request*/,
                                     v1::DescribeResponse* response) override {
    *response = description_;
    grpc::ServerUnaryReactor* const reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

  ShareReactor* Share(grpc::CallbackServerContext* context) override {
    return StartShareCall(frontend_.regions, *context, frontend_.draining);
  }

  InferenceService& inference() { return *inference_; }
  Gatherings& gatherings() { return gatherings_; }

  // Refuses new requests, and ends each stream once its others are answered.
  void DrainStreams() { draining_.request_stop(); }

 private:
  Gatherings gatherings_;
  std::stop_source draining_;
  Frontend frontend_;
  const v1::DescribeResponse description_;
  const std::unique_ptr<InferenceService> inference_ = InferenceService::Create(frontend_);
};

// How long a connection may be silent. Less would close those of a client that is merely slow.
absl::Duration Patience(const RpcOptions& options) {
  return std::max(options.stall_timeout, absl::Seconds(5));
}

void SetLimits(const RpcOptions& options, const Engine& engine, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, options.max_connections);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, options.max_calls_per_connection);
  // gRPC would count calls that have ended but are not yet freed, and so refuse clients that keep
  // to the limit. The budget already bounds what calls can hold.
  builder.AddChannelArgument("grpc.http.overload_protection", 0);
  const int lookahead = std::clamp(engine.limits().lookahead_bytes / MaxStreams(engine, options),
                                   kMinLookahead, kMaxLookahead);
  // Probing would grow the lookahead without bound. It also tunes the frame size, now set by hand.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, lookahead);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, lookahead);
  // Cancelling a call frees nothing that a full socket is holding back. These close its connection.
  const int patience = absl::ToInt64Milliseconds(Patience(options));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, patience);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, patience);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", patience);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMilliseconds / 2);
  if (options.max_connection_age != absl::InfiniteDuration()) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               absl::ToInt64Milliseconds(options.max_connection_age));
  }
}

absl::Status CheckExposure(const RpcOptions& options) {
  if (IsLocal(options.address)) return absl::OkStatus();
  if (options.regions.system || options.regions.cuda) {
    return InvalidArgument("the address is ", Quote(options.address),
                           ", expected loopback or a Unix socket with shared memory or CUDA IPC");
  }
  const SecurityOptions& security = options.security;
  if (security.insecure || (security.encrypts() && security.authenticates())) {
    return absl::OkStatus();
  }
  return InvalidArgument(Quote(options.address),
                         " is beyond loopback, which needs --tls-cert and --tls-key with "
                         "--token-file or --tls-client-ca, or else --insecure");
}

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(Engine& engine, const RpcOptions& options)
      : service_(engine, options),
        guard_(Quota(engine, options), engine.device(), service_.gatherings()) {}

  absl::Status Serve(const Engine& engine, const RpcOptions& options) {
    ABSL_ASSIGN_OR_RETURN(gate_, Gate::Open(options.security));
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    SetLimits(options, engine, builder);
    guard_.Install(builder);
    builder.RegisterService(&service_);
    builder.RegisterService(&service_.inference());
    ABSL_ASSIGN_OR_RETURN(listener_, Listen(options.address, gate_->Credentials(), builder));
    health().SetServingStatus(v1::OperatorService::service_full_name(), true);
    if (std::string_view path = options.address; absl::ConsumePrefix(&path, "unix:")) {
      watchdog_ =
          WatchUnixConnections(std::string(absl::StripPrefix(path, "//")), Patience(options));
    }
    return absl::OkStatus();
  }

  ~GrpcServer() override { Drain(absl::ZeroDuration()); }

  const std::string& address() const override { return listener_.address; }
  const Gate& gate() const override { return *gate_; }

  void SetUnready() override {
    health().Shutdown();
    service_.inference().SetUnready();
  }

  void Drain(absl::Duration grace) override {
    if (listener_.server == nullptr) return;
    SetUnready();
    gate_->Close();
    service_.DrainStreams();
    // A call that has just passed the gate would be cancelled, unless it reaches its method first.
    absl::SleepFor(std::min(grace, absl::Milliseconds(20)));
    listener_.server->Shutdown(absl::ToChronoTime(absl::Now() + grace));
    listener_.server.reset();
  }

 private:
  grpc::HealthCheckServiceInterface& health() const {
    return *listener_.server->GetHealthCheckService();
  }

  Service service_;
  std::unique_ptr<Gate> gate_;
  MemoryGuard guard_;
  std::jthread watchdog_;
  Listener listener_;
};

}  // namespace

bool IsLocal(std::string_view address) {
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr number{};
  if (inet_pton(AF_INET, host.c_str(), &number) == 1) {
    return ntohl(number.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "[::1]" || host == "localhost" || address.starts_with("unix:");
}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Engine& engine,
                                                            const RpcOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckExposure(options));
  auto server = std::make_unique<GrpcServer>(engine, options);
  ABSL_RETURN_IF_ERROR(server->Serve(engine, options));
  return server;
}

}  // namespace deformd::server

#include "server/inference/inference_service.h"

#include <deque>
#include <string>

#include <grpcpp/impl/server_callback_handlers.h>

#include "proto/convert.h"
#include "server/inference/infer_stream.h"
#include "server/inference/queries.h"
#include "server/inference/wire.h"
#include "server/rpc/unary_call.h"

namespace deformd::server {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;
using grpc::internal::RpcMethod;

std::shared_ptr<Call> StartInfer(oip::Context& context, ByteBuffer& message, Call::Terms terms,
                                 Respond respond) {
  return oip::StartInference(context, oip::TakeCord(message), std::move(terms),
                             [respond = std::move(respond)](const oip::Answer& answer) {
                               answer.status.ok() ? respond(oip::ToByteBuffer(answer.response))
                                                  : respond(answer.status);
                             });
}

// It adds its methods as generated code does, but from a list, and all of them take bytes.
class ListedService final : public InferenceService {
 public:
  explicit ListedService(const Frontend& native)
      : context_{
            .frontend = {native.engine, native.max_message_bytes, native.max_streams,
                         native.stall_timeout, native.max_stream_age,
                         RegionRegistry(native.engine.device().info(), native.regions.options()),
                         native.gatherings, native.draining}} {
    for (const oip::Query& query : oip::Queries()) AddQuery(query);
    Add("ModelInfer", RpcMethod::CLIENT_STREAMING,
        NewUnaryHandler(context_.frontend, std::bind_front(StartInfer, std::ref(context_))));
    Add("ModelStreamInfer", RpcMethod::BIDI_STREAMING,
        new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
            [this](CallbackServerContext* rpc) { return oip::StartStreamInfer(context_, *rpc); }));
  }

  void SetUnready() override { context_.ready = false; }

 private:
  void AddQuery(const oip::Query& query) {
    Add(query.method, RpcMethod::NORMAL_RPC,
        new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
            [this, query](CallbackServerContext* rpc, const ByteBuffer* request,
                          ByteBuffer* response) {
              grpc::ServerUnaryReactor* const reactor = rpc->DefaultReactor();
              // Parsing empties the request.
              reactor->Finish(
                  ToGrpc(query.serve(context_, *const_cast<ByteBuffer*>(request), *response)));
              return reactor;
            }));
  }

  // gRPC takes ownership of `handler`.
  void Add(std::string_view method, RpcMethod::RpcType type,
           grpc::internal::MethodHandler* handler) {
    paths_.push_back(absl::StrCat("/inference.GRPCInferenceService/", method));
    AddMethod(new grpc::internal::RpcServiceMethod(paths_.back().c_str(), type, nullptr));
    MarkMethodRawCallback(static_cast<int>(paths_.size()) - 1, handler);
  }

  std::deque<std::string> paths_;
  oip::Context context_;
};

}  // namespace

std::unique_ptr<InferenceService> InferenceService::Create(const Frontend& native) {
  return std::make_unique<ListedService>(native);
}

}  // namespace deformd::server

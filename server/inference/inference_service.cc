#include "server/inference/inference_service.h"

#include <deque>
#include <string>

#include <grpcpp/impl/server_callback_handlers.h>

#include "proto/convert.h"
#include "server/inference/queries.h"
#include "server/inference/reactors.h"

namespace deformd::server {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;
using grpc::internal::RpcMethod;

// It adds its methods as generated code does, but from a list, and all of them take bytes.
class ListedService final : public InferenceService {
 public:
  explicit ListedService(const Frontend& native)
      : context_{
            .frontend = {native.engine, native.max_message_bytes, native.max_streams,
                         native.stall_timeout, native.max_stream_age,
                         RegionRegistry(native.engine.device().info(), native.regions.options())}} {
    for (const oip::Query& query : oip::Queries()) {
      AddUnary(query.method, [this, query](auto& rpc, ByteBuffer& request, ByteBuffer& response) {
        grpc::ServerUnaryReactor* const reactor = rpc.DefaultReactor();
        reactor->Finish(ToGrpc(query.serve(context_, request, response)));
        return reactor;
      });
    }
    AddUnary("ModelInfer", std::bind_front(oip::StartInfer, std::ref(context_)));
    Add("ModelStreamInfer", RpcMethod::BIDI_STREAMING,
        new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
            [this](CallbackServerContext* rpc) { return oip::StartStreamInfer(context_, *rpc); }));
  }

  void SetUnready() override { context_.ready = false; }
  void Drain() override { context_.draining.request_stop(); }

 private:
  void AddUnary(std::string_view method, const auto& start) {
    // The request is emptied, or gRPC would keep its bytes until the call ends.
    Add(method, RpcMethod::NORMAL_RPC,
        new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
            [start](CallbackServerContext* rpc, const ByteBuffer* request, ByteBuffer* response) {
              return start(*rpc, *const_cast<ByteBuffer*>(request), *response);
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

#include "server/inference/inference_service.h"

#include <deque>
#include <string>

#include <grpcpp/impl/server_callback_handlers.h>

#include "proto/convert.h"
#include "server/inference/infer_call.h"
#include "server/inference/queries.h"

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
                         native.stall_timeout,
                         RegionRegistry(native.engine.device().info(), native.regions.options())}} {
    for (const oip::Query& query : oip::Queries()) AddQuery(query);
    AddInfer("ModelInfer", /*streaming=*/false);
    AddInfer("ModelStreamInfer", /*streaming=*/true);
  }

  void Drain() override { context_.draining.request_stop(); }

 private:
  void AddQuery(const oip::Query& query) {
    const auto start = [this, query](CallbackServerContext* rpc, const ByteBuffer* request,
                                     ByteBuffer* response) {
      ByteBuffer wire = *request;
      grpc::ServerUnaryReactor* const reactor = rpc->DefaultReactor();
      reactor->Finish(ToGrpc(query.serve(context_, wire, *response)));
      return reactor;
    };
    Add(query.method, RpcMethod::NORMAL_RPC,
        new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(start));
  }

  void AddInfer(std::string_view method, bool streaming) {
    const auto start = [this, streaming](CallbackServerContext* rpc) {
      return oip::StartInferCall(context_, *rpc, streaming);
    };
    Add(method, RpcMethod::BIDI_STREAMING,
        new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(start));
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

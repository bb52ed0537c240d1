#include <mutex>

#include "server/inference/reactors.h"
#include "server/inference/wire.h"
#include "server/rpc/unary_call.h"

namespace deformd::server::oip {
namespace {

class InferUnary final : public grpc::ServerUnaryReactor {
 public:
  InferUnary(Context& context, grpc::CallbackServerContext& rpc, grpc::ByteBuffer& response)
      : context_(context), rpc_(rpc), response_(response) {}

  // The call keeps itself alive until gRPC is done with it.
  void Start(std::shared_ptr<InferUnary> self, absl::Cord request) {
    self_ = std::move(self);
    call_ = StartInference(context_, std::move(request),
                           {.deadline = absl::FromChrono(rpc_.deadline()), .id = NameCall(rpc_)},
                           [this](const Answer& answer) { Deliver(answer); });
  }

  void OnCancel() override { call_->Abort(Cancelled()); }

  void OnDone() override {
    std::shared_ptr<InferUnary> self;
    const std::scoped_lock lock(mutex_);
    self.swap(self_);
  }

 private:
  void Deliver(const Answer& answer) {
    if (answer.status.ok()) response_ = ToByteBuffer(answer.response);
    // A smaller response does not wait for its reader, so it is not worth an alarm.
    if (response_.Length() > kFirstWindowBytes) DropReaderIfItStalls();
    Finish(Ending(answer.status, rpc_));
  }

  void DropReaderIfItStalls() {
    const Frontend& frontend = context_.frontend;
    alarm_ =
        frontend.alarms.Set(absl::Now() + frontend.stall_timeout, [weak = std::weak_ptr(self_)] {
          if (const std::shared_ptr<InferUnary> unary = weak.lock()) {
            const std::scoped_lock lock(unary->mutex_);
            if (unary->self_ != nullptr) unary->rpc_.TryCancel();
          }
        });
  }

  Context& context_;
  grpc::CallbackServerContext& rpc_;
  grpc::ByteBuffer& response_;
  std::shared_ptr<Call> call_;
  std::unique_ptr<grpc::Alarm> alarm_;
  std::mutex mutex_;
  std::shared_ptr<InferUnary> self_;  // Null once `rpc_` and `response_` are gone.
};

}  // namespace

grpc::ServerUnaryReactor* StartInfer(Context& context, grpc::CallbackServerContext& rpc,
                                     grpc::ByteBuffer& request, grpc::ByteBuffer& response) {
  const auto unary = std::make_shared<InferUnary>(context, rpc, response);
  unary->Start(unary, TakeCord(request));
  return unary.get();
}

}  // namespace deformd::server::oip

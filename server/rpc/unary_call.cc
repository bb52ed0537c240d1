#include "server/rpc/unary_call.h"

#include <mutex>

#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/server_context.h>

#include "kernels/core/error.h"
#include "server/rpc/metadata.h"

namespace deformd::server {
namespace {

using grpc::ByteBuffer;

class UnaryCall final : public grpc::ServerReadReactor<ByteBuffer> {
 public:
  UnaryCall(Frontend& frontend, const StartRequest& start, grpc::CallbackServerContext& context,
            ByteBuffer& response)
      : frontend_(frontend), start_(start), context_(context), response_(response) {}

  // The call keeps itself alive until gRPC is done with it.
  void Open(std::shared_ptr<UnaryCall> self) {
    self_ = std::move(self);
    const absl::Time now = absl::Now();
    if (frontend_.gatherings.Crowded(now)) {
      Shed();
      return;
    }
    StartRead(&request_);
    const auto shed = [weak = std::weak_ptr(self_)] {
      if (const std::shared_ptr<UnaryCall> unary = weak.lock()) unary->Shed();
    };
    gathering_ = frontend_.gatherings.Add(shed, now);
  }

  void OnReadDone(bool ok) override {
    frontend_.gatherings.Remove(gathering_);
    if (decided_.exchange(true)) return;
    if (!ok) {
      Answer(InvalidArgument("the call has no message"));
      return;
    }
    std::shared_ptr<Call> call =
        start_(request_, {.deadline = deadline_, .id = id_},
               [this](absl::StatusOr<ByteBuffer> response) { Answer(std::move(response)); });
    std::unique_lock lock(mutex_);
    call_ = std::move(call);
    if (cancelled_) Abort(std::move(lock));
  }

  void OnCancel() override {
    std::unique_lock lock(mutex_);
    cancelled_ = true;
    if (call_ != nullptr) Abort(std::move(lock));
  }

  void OnDone() override {
    std::shared_ptr<UnaryCall> self;
    const std::scoped_lock lock(mutex_);
    self.swap(self_);
  }

 private:
  void Shed() {
    if (!decided_.exchange(true)) Answer(frontend_.ReportShed(id_));
  }

  void Abort(std::unique_lock<std::mutex> lock) {
    lock.unlock();
    // The client's clock started first, so it gives up just before the deadline seen here.
    const bool expired = absl::Now() + absl::Milliseconds(10) >= deadline_;
    call_->Abort(expired ? absl::DeadlineExceededError("the call's deadline passed")
                         : absl::CancelledError("the call was cancelled"));
  }

  void Answer(absl::StatusOr<ByteBuffer> response) {
    if (response.ok()) response_.Swap(&*response);
    // A smaller response does not wait for its reader, so it is not worth an alarm.
    if (response_.Length() > kFirstWindowBytes) DropReaderIfItStalls();
    Finish(Ending(response.status(), context_));
  }

  void DropReaderIfItStalls() {
    alarm_ =
        frontend_.alarms.Set(absl::Now() + frontend_.stall_timeout, [weak = std::weak_ptr(self_)] {
          if (const std::shared_ptr<UnaryCall> unary = weak.lock()) {
            const std::scoped_lock lock(unary->mutex_);
            if (unary->self_ != nullptr) unary->context_.TryCancel();
          }
        });
  }

  Frontend& frontend_;
  const StartRequest& start_;
  grpc::CallbackServerContext& context_;
  ByteBuffer& response_;
  const absl::Time deadline_ = absl::FromChrono(context_.deadline());
  const std::string id_ = NameCall(context_);
  ByteBuffer request_;
  Gatherings::Key gathering_ = Gatherings::kNone;
  std::atomic<bool> decided_ = false;  // Its message has come, or it has been shed.
  std::unique_ptr<grpc::Alarm> alarm_;

  std::mutex mutex_;
  std::shared_ptr<UnaryCall> self_;  // Null once the context and the response are gone.
  std::shared_ptr<Call> call_;
  bool cancelled_ = false;
};

}  // namespace

grpc::internal::MethodHandler* NewUnaryHandler(Frontend& frontend, StartRequest start) {
  return new grpc::internal::CallbackClientStreamingHandler<ByteBuffer, ByteBuffer>(
      [&frontend, start = std::move(start)](grpc::CallbackServerContext* context,
                                            ByteBuffer* response) {
        const auto unary = std::make_shared<UnaryCall>(frontend, start, *context, *response);
        unary->Open(unary);
        return unary.get();
      });
}

}  // namespace deformd::server

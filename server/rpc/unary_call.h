#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include <absl/strings/str_cat.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "proto/convert.h"
#include "server/rpc/call.h"
#include "server/rpc/messages.h"
#include "server/rpc/request_id.h"

namespace deformd::server {

// What HTTP/2 lets either side send before the other has read anything.
inline constexpr int64_t kFirstWindowBytes = 64 << 10;

// The status to end a call with. Its retry hint goes in a trailer.
inline grpc::Status Ending(const absl::Status& status, grpc::CallbackServerContext& context) {
  if (const absl::Duration wait = RetryHintOf(status); wait > absl::ZeroDuration()) {
    context.AddTrailingMetadata(kRetryTrailer, absl::StrCat(absl::ToInt64Milliseconds(wait)));
  }
  return ToGrpc(status);
}

// One Run call.
class UnaryCall final : public grpc::ServerUnaryReactor {
 public:
  // The call keeps itself alive until gRPC is done with it.
  static UnaryCall* Start(Frontend& frontend, grpc::CallbackServerContext& context,
                          grpc::ByteBuffer& request, grpc::ByteBuffer& response) {
    const std::shared_ptr<UnaryCall> unary(new UnaryCall(frontend, context, response));
    unary->self_ = unary;
    v1::RunRequest message;
    const absl::Status parsed = Parse(request, message);
    parsed.ok() ? unary->call_->Start(message) : unary->call_->Abort(parsed);
    return unary.get();
  }

  void OnCancel() override {
    // The client's clock started first, so it gives up just before the deadline seen here.
    const bool expired = absl::Now() + absl::Milliseconds(10) >= deadline_;
    call_->Abort(expired ? absl::DeadlineExceededError("the call's deadline passed")
                         : absl::CancelledError("the call was cancelled"));
  }

  void OnDone() override {
    const std::shared_ptr<UnaryCall> self = std::move(self_);
    const std::scoped_lock lock(mutex_);
    done_ = true;
  }

 private:
  UnaryCall(Frontend& frontend, grpc::CallbackServerContext& context, grpc::ByteBuffer& response)
      : frontend_(frontend),
        context_(context),
        response_(response),
        deadline_(absl::FromChrono(context.deadline())),
        call_(std::make_shared<Call>(frontend,
                                     Call::Terms{.deadline = deadline_, .id = NameCall(context)},
                                     std::bind_front(&UnaryCall::Answer, this))) {}

  void Answer(const absl::StatusOr<v1::RunResponse>& result) {
    if (result.ok()) response_ = Serialize(*result);
    // A smaller response does not wait for its reader, so it is not worth an alarm.
    if (response_.Length() > kFirstWindowBytes) {
      alarm_ = frontend_.alarms.Set(absl::Now() + frontend_.stall_timeout,
                                    [weak = std::weak_ptr(self_)] {
                                      if (const std::shared_ptr<UnaryCall> unary = weak.lock())
                                        unary->DropReader();
                                    });
    }
    Finish(Ending(result.status(), context_));
  }

  void DropReader() {
    const std::scoped_lock lock(mutex_);
    if (!done_) context_.TryCancel();
  }

  Frontend& frontend_;
  grpc::CallbackServerContext& context_;
  grpc::ByteBuffer& response_;
  const absl::Time deadline_;
  const std::shared_ptr<Call> call_;
  std::shared_ptr<UnaryCall> self_;
  std::unique_ptr<grpc::Alarm> alarm_;
  std::mutex mutex_;
  bool done_ = false;  // The context and the response are gone.
};

}  // namespace deformd::server

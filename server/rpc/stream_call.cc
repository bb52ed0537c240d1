#include "server/rpc/stream_call.h"

#include "kernels/runtime/lock.h"
#include "server/rpc/metadata.h"
#include "server/security/gate.h"

namespace deformd::server {
namespace {

// More than a chunk or a bundle takes.
constexpr size_t kLargeMessageBytes = 2 << 20;

}  // namespace

StreamCall::StreamCall(Frontend& frontend, grpc::CallbackServerContext& context)
    : frontend_(frontend), context_(context), id_(NameCall(context)) {}

StreamReactor* StreamCall::Open(const std::shared_ptr<StreamCall>& call) {
  Frontend& frontend = call->frontend_;
  call->self_ = call;
  call->counted_ = ++frontend.open_streams <= frontend.max_streams;
  if (!call->counted_) {
    --frontend.open_streams;
    call->Break(
        frontend.Busy(absl::StrCat("all of its ", frontend.max_streams, " streams are open")),
        call->TakeLock());
    return call.get();
  }
  call->on_drain_.emplace(frontend.draining, [self = call.get()] { self->Drain(ShuttingDown()); });
  // gRPC's limit on a connection's age moves only new calls.
  if (frontend.max_stream_age != absl::InfiniteDuration()) {
    call->age_alarm_ = frontend.alarms.Set(absl::Now() + frontend.max_stream_age,
                                           call->Weakly(&StreamCall::Retire));
  }
  call->Pump(call->TakeLock());
  return call.get();
}

void StreamCall::OnReadDone(bool ok) {
  Lock lock = TakeLock();
  frontend_.gatherings.Remove(std::exchange(gathering_, Gatherings::kNone));
  sends_large_ = incoming_.Length() > kLargeMessageBytes;
  const bool wanted = ok && broken_.ok() && !finished_;
  lock.unlock();
  const absl::Status received = wanted ? Receive(incoming_) : absl::OkStatus();
  incoming_.Clear();
  const bool ended = !ok || !received.ok();
  // gRPC's own OnCancel comes later, too late to tell a cancellation from a half-close.
  if (ended) context_.IsCancelled() ? OnCancel() : EndInput();
  lock = TakeLock();
  reading_ = false;
  if (ended) input_end_ = received;
  Pump(std::move(lock));
}

void StreamCall::OnWriteDone(bool ok) {
  outgoing_.Clear();
  if (!ok) OnCancel();
  Lock lock = TakeLock();
  writing_ = false;
  Pump(std::move(lock));
}

void StreamCall::OnDone() {
  on_drain_.reset();
  if (counted_) --frontend_.open_streams;
  std::shared_ptr<StreamCall> self;
  const Lock lock = TakeLock();
  self.swap(self_);
}

StreamCall::Lock StreamCall::TakeLock() { return LockSoon(mutex_); }

void StreamCall::Pump(Lock lock) {
  if (finished_) return;
  Encoder encode = writing_ ? nullptr : TakeMessage();
  if (!broken_.ok()) {
    do encode = TakeMessage();
    while (encode != nullptr);
  }
  if (encode != nullptr) {
    writing_ = true;
    write_started_ = absl::Now();
    if (write_alarm_ == nullptr) WatchWrite();
  }
  if (!writing_ && !OwesResults() && (input_end_ || !draining_.ok() || !broken_.ok())) {
    finished_ = true;
    Finish(Ending(broken_.ok() ? input_end_.value_or(draining_) : broken_, context_));
  } else if (!reading_ && !input_end_ && broken_.ok() && WantsInput()) {
    Read();
  }
  lock.unlock();
  if (encode == nullptr) return;
  outgoing_ = std::exchange(encode, nullptr)();
  StartWrite(&outgoing_);
}

void StreamCall::Drain(const absl::Status& reason) {
  Lock lock = TakeLock();
  draining_.Update(reason);
  Pump(std::move(lock));
}

void StreamCall::Retire() {
  Drain(absl::UnavailableError("the stream is at its greatest age; open another"));
}

void StreamCall::Break(const absl::Status& reason, Lock lock) {
  GiveUp(reason);
  const std::vector<std::shared_ptr<Call>> calls = Calls();
  Pump(std::move(lock));
  for (const std::shared_ptr<Call>& call : calls) call->Abort(reason);
}

void StreamCall::Shed() {
  Lock lock = TakeLock();
  if (gathering_ == Gatherings::kNone || finished_) return;
  Break(frontend_.ReportShed(id_), std::move(lock));
}

void StreamCall::Read() {
  reading_ = true;
  if (sends_large_) gathering_ = frontend_.gatherings.Add(Weakly(&StreamCall::Shed), absl::Now());
  StartRead(&incoming_);
}

void StreamCall::WatchWrite() {
  write_alarm_.reset();
  if (!writing_) return;
  const absl::Time stall = write_started_ + frontend_.stall_timeout;
  if (absl::Now() >= stall) {
    context_.TryCancel();
  } else {
    write_alarm_ = frontend_.alarms.Set(stall, Weakly(&StreamCall::WatchWriteAgain));
  }
}

void StreamCall::WatchWriteAgain() {
  const Lock lock = TakeLock();
  WatchWrite();
}

}  // namespace deformd::server

#include "server/rpc/stream_session.h"

#include <ranges>

#include "kernels/core/error.h"
#include "kernels/runtime/lock.h"
#include "proto/convert.h"
#include "server/rpc/messages.h"

namespace deformd::server {
namespace {

absl::Status StreamCancelled() { return absl::CancelledError("the stream was cancelled"); }
absl::Status EmptyFrame() {
  return InvalidArgument("a frame is empty, expected a header, a chunk or a cancellation");
}

}  // namespace

std::shared_ptr<StreamSession> StreamSession::Open(Frontend& frontend,
                                                   grpc::CallbackServerContext& context) {
  std::shared_ptr<StreamSession> session(new StreamSession(frontend, context));
  session->self_ = session;
  const std::scoped_lock lock(session->mutex_);
  session->age_alarm_ = frontend.WhenOld(std::weak_ptr(session));
  session->Pump();
  return session;
}

void StreamSession::Drain(const absl::Status& reason) {
  const std::scoped_lock lock(mutex_);
  draining_.Update(reason);
  Pump();
}

void StreamSession::OnReadDone(bool ok) {
  google::protobuf::Arena arena;
  auto& frame = *google::protobuf::Arena::Create<v1::StreamRequest>(&arena);
  // A frame that cannot be parsed names no request to fail, so it ends the input.
  absl::Status parsed = ok ? Parse(incoming_, frame) : absl::OkStatus();
  if (const int entries = frame.bundle().entries_size(); entries > kMaxBundleEntries) {
    parsed =
        InvalidArgument("a bundle has ", entries, " headers, expected at most ", kMaxBundleEntries);
  }
  const bool ended = !ok || !parsed.ok();
  if (!ended) {
    Dispatch(frame);
  } else if (context_.IsCancelled()) {
    OnCancel();  // gRPC's own call comes later, too late to tell this from a half-close.
  } else {
    for (const std::shared_ptr<Call>& call : AllCalls()) call->EndInput();
  }
  const std::scoped_lock lock(mutex_);
  reading_ = unpacking_ = false;
  if (ended) input_end_ = parsed;
  Pump();
}

void StreamSession::OnWriteDone(bool ok) {
  outgoing_.Clear();
  if (!ok) OnCancel();
  const std::scoped_lock lock(mutex_);
  writing_ = false;
  Pump();
}

void StreamSession::OnCancel() {
  {
    const std::scoped_lock lock(mutex_);
    broken_ = true;
    outbox_.Clear();
    Pump();
  }
  for (const std::shared_ptr<Call>& call : AllCalls()) call->Abort(StreamCancelled());
}

void StreamSession::OnDone() { self_.reset(); }

void StreamSession::Dispatch(const v1::StreamRequest& frame) {
  if (frame.has_header()) {
    Begin(frame.id(), frame.header());
  } else if (frame.has_bundle()) {
    BeginAll(frame.bundle());
  } else if (const std::shared_ptr<Call> call = FindCall(frame.id()); call == nullptr) {
    // Chunks and cancellations can cross their request's result, so those are dropped.
    if (frame.frame_case() == v1::StreamRequest::FRAME_NOT_SET) Deliver(frame.id(), EmptyFrame());
  } else if (frame.has_chunk()) {
    call->Append(frame.chunk());
  } else {
    call->Abort(frame.has_cancel() ? absl::CancelledError("the client cancelled the request")
                                   : EmptyFrame());
  }
}

void StreamSession::BeginAll(const v1::HeaderBundle& bundle) {
  {
    const std::scoped_lock lock(mutex_);
    outbox_.AllowBundles();
    unpacking_ = true;
  }
  for (const v1::HeaderBundle::Entry& entry : bundle.entries()) Begin(entry.id(), entry.header());
}

void StreamSession::Begin(uint64_t id, const v1::Header& header) {
  if (const std::shared_ptr<Call> earlier = FindCall(id)) {
    earlier->Abort(InvalidArgument("id ", id, " came in a second header while in flight"));
    return;
  }
  Call::Terms terms{.streamed = true, .id = absl::StrCat(id_, "/", id)};
  if (header.has_timeout()) terms.deadline = absl::Now() + FromProto(header.timeout());
  const auto call =
      std::make_shared<Call>(frontend_, terms, std::bind_front(&StreamSession::Deliver, self_, id));
  absl::Status refusal;
  {
    const auto lock = LockSoon(mutex_);
    calls_.emplace(id, call);
    WatchDeadline(terms.deadline);
    refusal = draining_;
    if (broken_) refusal = StreamCancelled();
  }
  refusal.ok() ? call->Start(header.request()) : call->Abort(refusal);
}

void StreamSession::Deliver(uint64_t id, absl::StatusOr<v1::RunResponse> result) {
  const auto lock = LockSoon(mutex_);
  calls_.erase(id);
  if (!broken_) outbox_.Add(id, std::move(result));
  ReplyRound* const round = ReplyRound::Current();
  if (round == nullptr) {
    Pump();
  } else if (std::exchange(last_round_, round) != round) {
    round->AtEnd([self = self_] {
      const auto lock = LockSoon(self->mutex_);
      self->last_round_ = nullptr;
      self->Pump();
    });
  }
}

std::shared_ptr<Call> StreamSession::FindCall(uint64_t id) {
  const auto lock = LockSoon(mutex_);
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<Call>> StreamSession::AllCalls() {
  const std::scoped_lock lock(mutex_);
  const auto calls = std::views::values(calls_);
  return {calls.begin(), calls.end()};
}

void StreamSession::Pump() {
  if (finished_ || unpacking_) return;
  if (!writing_ && !outbox_.empty()) {
    writing_ = true;
    outgoing_ = Serialize(outbox_.NextFrame());
    write_started_ = absl::Now();
    if (write_alarm_ == nullptr) WatchWrite();
    StartWrite(&outgoing_);
  }
  if (!writing_ && calls_.empty() && (input_end_ || !draining_.ok() || broken_)) {
    finished_ = true;
    Finish(ToGrpc(input_end_.value_or(broken_ ? StreamCancelled() : draining_)));
  } else if (!reading_ && !input_end_ && !broken_ && outbox_.results() < kMaxUnsentResults) {
    reading_ = true;
    StartRead(&incoming_);
  }
}

void StreamSession::WatchDeadline(absl::Time deadline) {
  if (deadline >= next_deadline_) return;
  next_deadline_ = deadline;
  // Each ring visits every call, so deadlines that come close together share one.
  const absl::Time ring = std::max(deadline, absl::Now() + absl::Milliseconds(1));
  deadline_alarm_ = frontend_.alarms.Set(ring, [weak = std::weak_ptr(self_)] {
    if (const std::shared_ptr<StreamSession> session = weak.lock()) session->AbortExpired();
  });
}

void StreamSession::AbortExpired() {
  std::vector<std::shared_ptr<Call>> expired;
  std::unique_lock lock(mutex_);
  const absl::Time now = absl::Now();
  absl::Time earliest = next_deadline_ = absl::InfiniteFuture();
  for (const auto& [id, call] : calls_) {
    if (call->deadline() <= now) {
      expired.push_back(call);
    } else {
      earliest = std::min(earliest, call->deadline());
    }
  }
  WatchDeadline(earliest);
  lock.unlock();
  for (const std::shared_ptr<Call>& call : expired) call->Abort(Call::TimedOut());
}

void StreamSession::WatchWrite() {
  write_alarm_.reset();
  if (!writing_) return;
  const absl::Time stall = write_started_ + frontend_.stall_timeout;
  if (absl::Now() >= stall) {
    context_.TryCancel();
    return;
  }
  write_alarm_ = frontend_.alarms.Set(stall, [weak = std::weak_ptr(self_)] {
    if (const std::shared_ptr<StreamSession> session = weak.lock()) {
      const std::scoped_lock lock(session->mutex_);
      session->WatchWrite();
    }
  });
}

}  // namespace deformd::server

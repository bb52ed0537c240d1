#include <deque>
#include <mutex>
#include <optional>

#include "server/inference/reactors.h"
#include "server/inference/translate.h"
#include "server/inference/wire.h"
#include "server/rpc/stream_session.h"
#include "server/rpc/unary_call.h"

namespace deformd::server::oip {
namespace {

bool AsksForStatuses(const grpc::CallbackServerContext& rpc) {
  const auto found = rpc.client_metadata().find("triton_grpc_error");
  return found != rpc.client_metadata().end() && found->second == "true";
}

class InferStream final : public StreamReactor {
 public:
  InferStream(Context& context, grpc::CallbackServerContext& rpc)
      : context_(context), rpc_(rpc), ends_on_failure_(AsksForStatuses(rpc)) {}

  // The call keeps itself alive until gRPC is done with it.
  void Start(std::shared_ptr<InferStream> self) {
    self_ = std::move(self);
    const int limit = context_.frontend.max_streams;
    if (++context_.open_streams > limit) {
      ending_ = absl::ResourceExhaustedError(
          absl::StrCat("the server is busy: all of its ", limit, " streams are open"));
    }
    // gRPC's shutdown would wait for idle streams, which only their clients end.
    on_drain_.emplace(context_.draining.get_token(), [this] { Drain(ShuttingDown()); });
    age_alarm_ = context_.frontend.WhenOld(std::weak_ptr(self_));
    const std::scoped_lock lock(mutex_);
    Pump();
  }

  // Reads no more, and ends with `reason` once every request has its answer.
  void Drain(const absl::Status& reason) {
    const std::scoped_lock lock(mutex_);
    if (!ending_) ending_ = reason;
    Pump();
  }

  void OnReadDone(bool ok) override {
    if (ok) Begin(TakeCord(incoming_));
    const std::scoped_lock lock(mutex_);
    reading_ = false;
    if (!ok && !ending_) ending_ = absl::OkStatus();
    Pump();
  }

  void OnWriteDone(bool ok) override {
    outgoing_.Clear();
    if (!ok) OnCancel();
    const std::scoped_lock lock(mutex_);
    writing_ = false;
    Pump();
  }

  void OnCancel() override {
    std::vector<std::shared_ptr<Call>> calls;
    {
      const std::scoped_lock lock(mutex_);
      GiveUp(Cancelled());
      for (const auto& turn : turns_) calls.push_back(turn->call);
      Pump();
    }
    for (const std::shared_ptr<Call>& call : calls) {
      if (call != nullptr) call->Abort(Cancelled());
    }
  }

  void OnDone() override {
    on_drain_.reset();
    --context_.open_streams;
    std::shared_ptr<InferStream> self;
    const std::scoped_lock lock(mutex_);
    self.swap(self_);
  }

 private:
  // A request's place in the order of responses.
  struct Turn {
    std::shared_ptr<Call> call;
    std::optional<Answer> answer;
  };

  void Begin(absl::Cord message) {
    const auto turn = std::make_shared<Turn>();
    std::unique_lock lock(mutex_);
    if (finished_ || given_up_) return;
    turns_.push_back(turn);
    lock.unlock();
    // The turn waits in the queue until it has its answer.
    const std::shared_ptr<Call> call = StartInference(
        context_, std::move(message), {.deadline = absl::FromChrono(rpc_.deadline()), .id = id_},
        std::bind_front(&InferStream::Deliver, self_, turn.get()));
    lock.lock();
    turn->call = call;
    if (!given_up_) return;
    lock.unlock();
    call->Abort(Cancelled());
  }

  void Deliver(Turn* turn, Answer answer) {
    const std::scoped_lock lock(mutex_);
    turn->answer = std::move(answer);
    Pump();
  }

  // The methods below need the lock.

  void GiveUp(absl::Status status) {
    if (!std::exchange(given_up_, true)) ending_ = std::move(status);
  }

  // Starts whatever the state allows: a write, a read or the end.
  void Pump() {
    while (!writing_ && !turns_.empty() && turns_.front()->answer) {
      const Answer answer = *std::move(turns_.front()->answer);
      turns_.pop_front();
      if (ends_on_failure_ && !answer.status.ok()) GiveUp(answer.status);
      if (!given_up_) Write(answer);
    }
    if (finished_) return;
    if (ending_ && !writing_ && turns_.empty()) {
      finished_ = true;
      Finish(Ending(*ending_, rpc_));
    } else if (!ending_ && !reading_ && std::ssize(turns_) < StreamSession::kMaxUnsentResults) {
      reading_ = true;
      StartRead(&incoming_);
    }
  }

  void Write(const Answer& answer) {
    writing_ = true;
    write_started_ = absl::Now();
    outgoing_ = ToByteBuffer(EncodeStreamResponse(answer.status, answer.response));
    if (write_alarm_ == nullptr) WatchWrite();
    StartWrite(&outgoing_);
  }

  // Cancels the call if a write has stalled, or else sets the alarm.
  void WatchWrite() {
    write_alarm_.reset();
    if (!writing_) return;
    const absl::Time stall = write_started_ + context_.frontend.stall_timeout;
    if (absl::Now() >= stall) {
      rpc_.TryCancel();
      return;
    }
    write_alarm_ = context_.frontend.alarms.Set(stall, [weak = std::weak_ptr(self_)] {
      if (const std::shared_ptr<InferStream> call = weak.lock()) {
        const std::scoped_lock lock(call->mutex_);
        call->WatchWrite();
      }
    });
  }

  Context& context_;
  grpc::CallbackServerContext& rpc_;
  const std::string id_ = NameCall(rpc_);
  const bool ends_on_failure_;
  std::shared_ptr<InferStream> self_;
  std::unique_ptr<grpc::Alarm> age_alarm_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  // Never held while entering a Call, which may deliver its result at once.
  std::mutex mutex_;
  std::deque<std::shared_ptr<Turn>> turns_;
  std::optional<absl::Status> ending_;  // Once set, nothing more is read.
  bool given_up_ = false;               // Nothing more is written either.
  bool reading_ = false;
  bool writing_ = false;
  bool finished_ = false;
  absl::Time write_started_;
  std::unique_ptr<grpc::Alarm> write_alarm_;
  std::optional<std::stop_callback<std::function<void()>>> on_drain_;
};

}  // namespace

StreamReactor* StartStreamInfer(Context& context, grpc::CallbackServerContext& rpc) {
  const auto call = std::make_shared<InferStream>(context, rpc);
  call->Start(call);
  return call.get();
}

}  // namespace deformd::server::oip

#include "server/inference/infer_stream.h"

#include <deque>
#include <optional>

#include "server/inference/translate.h"
#include "server/inference/wire.h"

namespace deformd::server::oip {
namespace {

bool AsksForStatuses(const grpc::CallbackServerContext& rpc) {
  const auto found = rpc.client_metadata().find("triton_grpc_error");
  return found != rpc.client_metadata().end() && found->second == "true";
}

// It answers requests in their order.
class InferStream final : public StreamCall {
 public:
  InferStream(Context& context, grpc::CallbackServerContext& rpc)
      : StreamCall(context.frontend, rpc),
        context_(context),
        deadline_(absl::FromChrono(rpc.deadline())),
        ends_on_failure_(AsksForStatuses(rpc)) {}

 private:
  // A request's place in the order of responses.
  struct Turn {
    std::shared_ptr<Call> call;
    std::optional<Answer> answer;
  };

  absl::Status Receive(grpc::ByteBuffer& wire) override {
    absl::Cord message = TakeCord(wire);
    const auto turn = std::make_shared<Turn>();
    Lock lock = TakeLock();
    if (finished() || !broken().ok()) return absl::OkStatus();
    turns_.push_back(turn);
    lock.unlock();
    // The turn waits in the queue until it has its answer, and the stream does not end before.
    const std::shared_ptr<Call> call =
        StartInference(context_, std::move(message), {.deadline = deadline_, .id = id()},
                       std::bind_front(&InferStream::Deliver, this, turn.get()));
    lock.lock();
    turn->call = call;
    const absl::Status meanwhile = broken();
    lock.unlock();
    if (!meanwhile.ok()) call->Abort(meanwhile);
    return absl::OkStatus();
  }

  void Deliver(Turn* turn, Answer answer) {
    Lock lock = TakeLock();
    turn->answer = std::move(answer);
    Pump(std::move(lock));
  }

  Encoder TakeMessage() override {
    if (turns_.empty() || !turns_.front()->answer) return nullptr;
    Answer answer = *std::move(turns_.front()->answer);
    turns_.pop_front();
    if (ends_on_failure_) GiveUp(answer.status);
    return [answer = std::move(answer)] {
      return ToByteBuffer(EncodeStreamResponse(answer.status, answer.response));
    };
  }

  bool WantsInput() const override {
    return draining().ok() && std::ssize(turns_) < kMaxUnsentResults;
  }
  bool OwesResults() const override { return !turns_.empty(); }

  std::vector<std::shared_ptr<Call>> Calls() const override {
    std::vector<std::shared_ptr<Call>> calls;
    for (const std::shared_ptr<Turn>& turn : turns_) {
      if (turn->call != nullptr) calls.push_back(turn->call);
    }
    return calls;
  }

  Context& context_;
  const absl::Time deadline_;
  const bool ends_on_failure_;
  std::deque<std::shared_ptr<Turn>> turns_;  // The lock guards it.
};

}  // namespace

StreamReactor* StartStreamInfer(Context& context, grpc::CallbackServerContext& rpc) {
  return StreamCall::Open(std::make_shared<InferStream>(context, rpc));
}

}  // namespace deformd::server::oip

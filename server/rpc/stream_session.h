#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/engine/reply_round.h"
#include "server/rpc/call.h"
#include "server/rpc/outbox.h"
#include "server/rpc/request_id.h"

namespace deformd::server {

// Frames come unparsed, so that Parse can check them first.
using StreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// One Stream call: it hands each frame to its request's Call, and writes results as they come.
class StreamSession final : public StreamReactor {
 public:
  // With this many results unsent, reading stops until the client takes some.
  static constexpr int64_t kMaxUnsentResults = 1024;

  // Starts reading. The session keeps itself alive until gRPC is done with it.
  static std::shared_ptr<StreamSession> Open(Frontend& frontend,
                                             grpc::CallbackServerContext& context);

  // Refuses new requests with `reason`, and ends the stream so once the others have their results.
  void Drain(const absl::Status& reason);

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

 private:
  StreamSession(Frontend& frontend, grpc::CallbackServerContext& context)
      : frontend_(frontend), context_(context), id_(NameCall(context)) {}

  void Dispatch(const v1::StreamRequest& frame);
  void BeginAll(const v1::HeaderBundle& bundle);
  void Begin(uint64_t id, const v1::Header& header);
  void Deliver(uint64_t id, absl::StatusOr<v1::RunResponse> result);
  std::shared_ptr<Call> FindCall(uint64_t id);
  std::vector<std::shared_ptr<Call>> AllCalls();

  // With the lock held, starts whatever the state allows: a write, a read or the end. gRPC never
  // runs a reaction from within those.
  void Pump();

  // With the lock held, cancels the stream if a write has stalled, or else sets the alarm.
  void WatchWrite();

  // With the lock held. One alarm serves all deadlines, since one each costs as much as a small
  // request does.
  void WatchDeadline(absl::Time deadline);
  void AbortExpired();

  Frontend& frontend_;
  grpc::CallbackServerContext& context_;  // Valid at least until `finished_`.
  const std::string id_;
  std::shared_ptr<StreamSession> self_;
  std::unique_ptr<grpc::Alarm> age_alarm_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  // Never held while entering a Call, which may deliver its result at once.
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Call>> calls_;
  Outbox outbox_;
  bool reading_ = false;
  bool writing_ = false;
  bool unpacking_ = false;  // Results wait for the rest of a bundle, to share a frame.
  const ReplyRound* last_round_ = nullptr;  // It will call Pump at its end.
  absl::Time write_started_;
  std::unique_ptr<grpc::Alarm> write_alarm_;  // One serves many writes.
  absl::Time next_deadline_ = absl::InfiniteFuture();
  std::unique_ptr<grpc::Alarm> deadline_alarm_;
  std::optional<absl::Status> input_end_;  // OK if the client closed its side.
  absl::Status draining_;                  // Not OK once it is.
  bool broken_ = false;                    // The client is gone.
  bool finished_ = false;
};

}  // namespace deformd::server

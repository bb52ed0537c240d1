#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/rpc/call.h"
#include "server/rpc/messages.h"

namespace deformd::server {

// Messages come unparsed, so that they can be checked first.
using StreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// The life of a call that carries many requests, in either protocol: reading, writing, limits,
// stalls and its end. A subclass gives the messages their meaning.
class StreamCall : public StreamReactor {
 public:
  // With this many results unsent, reading stops until the client takes some.
  static constexpr int64_t kMaxUnsentResults = 1024;

  // Starts reading. The call keeps itself alive until gRPC is done with it.
  static StreamReactor* Open(const std::shared_ptr<StreamCall>& call);

  void OnReadDone(bool ok) final;
  void OnWriteDone(bool ok) final;
  void OnCancel() final { Break(absl::CancelledError("the stream was cancelled"), TakeLock()); }
  void OnDone() final;

 protected:
  using Lock = std::unique_lock<std::mutex>;

  StreamCall(Frontend& frontend, grpc::CallbackServerContext& context);

  // Never held while entering a Call, which may deliver its result at once.
  Lock TakeLock();

  // Starts whatever the state allows: a write, a read or the end. gRPC never runs a reaction from
  // within those. Only a pending request or reaction keeps this object alive afterwards.
  void Pump(Lock lock);

  // These need the lock. After GiveUp nothing more is read or written.
  void GiveUp(const absl::Status& reason) { broken_.Update(reason); }
  bool finished() const { return finished_; }
  const absl::Status& broken() const { return broken_; }
  const absl::Status& draining() const { return draining_; }

  // A function that calls `action` on this object, if it is still there.
  template <typename Self>
  std::function<void()> Weakly(void (Self::*action)()) const {
    return [weak = std::weak_ptr(self_), action] {
      if (const auto self = weak.lock()) std::invoke(action, static_cast<Self&>(*self));
    };
  }

  Frontend& frontend() const { return frontend_; }
  const std::string& id() const { return id_; }

 private:
  // A subclass supplies these. The first two are called without the lock. An error from Receive
  // ends the input.
  virtual absl::Status Receive(grpc::ByteBuffer& message) = 0;
  virtual void EndInput() {}

  // The rest are called with the lock.
  virtual Encoder TakeMessage() = 0;  // Null if none is ready.
  virtual bool WantsInput() const = 0;
  virtual bool OwesResults() const = 0;
  virtual std::vector<std::shared_ptr<Call>> Calls() const = 0;

  // Ends the stream with `reason` once the requests that it has accepted have their results.
  void Drain(const absl::Status& reason);
  void Retire();

  // Ends the stream with `reason`, and those requests with it.
  void Break(const absl::Status& reason, Lock lock);
  void Shed();

  void Read();
  // Cancels the stream if a write has stalled, or else sets the alarm.
  void WatchWrite();
  void WatchWriteAgain();

  Frontend& frontend_;
  grpc::CallbackServerContext& context_;  // Valid at least until `finished_`.
  const std::string id_;
  std::shared_ptr<StreamCall> self_;
  bool counted_ = false;
  std::unique_ptr<grpc::Alarm> age_alarm_;
  std::optional<std::stop_callback<std::function<void()>>> on_drain_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  std::mutex mutex_;
  bool reading_ = false;
  bool writing_ = false;
  bool sends_large_ = true;  // Until its messages show otherwise.
  Gatherings::Key gathering_ = Gatherings::kNone;
  absl::Time write_started_;
  std::unique_ptr<grpc::Alarm> write_alarm_;  // One serves many writes.
  std::optional<absl::Status> input_end_;     // OK if the client closed its side.
  absl::Status draining_;                     // These two are not OK once it is.
  absl::Status broken_;
  bool finished_ = false;
};

}  // namespace deformd::server

#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub_callback.h>

#include "client/transport/connection.h"

namespace deformd::transport {

// Runs a connection's small requests on one Stream call, which costs far less than a call for
// each. The stream closes when it falls idle. Thread-safe.
class Multiplexer {
 public:
  // Takes the requests that a stream leaves unanswered, whatever ended it.
  using Fallback = std::function<void(v1::RunRequest, const Terms&, Done<Reply>)>;

  Multiplexer(std::string address, std::shared_ptr<grpc::Channel> channel, OutputMemory& memory,
              Fallback fallback)
      : address_(std::move(address)),
        stub_(std::move(channel)),
        memory_(memory),
        fallback_(std::move(fallback)) {}

  // Waits for its streams, which the client's stop has cancelled.
  ~Multiplexer();

  // With `open` false, it only joins a stream that is open already, and else uses the fallback.
  void Run(v1::RunRequest request, const Terms& terms, Done<Reply> done, bool open);

 private:
  class SharedStream;

  void Forget(const SharedStream* stream, bool failed);

  const std::string address_;
  grpc::GenericStubCallback stub_;
  OutputMemory& memory_;
  const Fallback fallback_;

  std::mutex mutex_;
  std::condition_variable ended_;
  std::shared_ptr<SharedStream> current_;
  int streams_ = 0;
  absl::Time next_try_ = absl::InfinitePast();  // After a stream has failed.
};

}  // namespace deformd::transport

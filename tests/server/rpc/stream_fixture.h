#pragma once

#include <algorithm>
#include <map>

#include "tests/server/rpc/rpc_fixture.h"

namespace deformd::server {

inline v1::StreamRequest Frame(uint64_t id) {
  v1::StreamRequest frame;
  frame.set_id(id);
  return frame;
}

inline v1::StreamRequest Header(uint64_t id, const v1::RunRequest& request) {
  v1::StreamRequest frame = Frame(id);
  *frame.mutable_header()->mutable_request() = request;
  return frame;
}

inline v1::StreamRequest Chunk(uint64_t id, int tensor, const absl::Cord& data) {
  v1::StreamRequest frame = Frame(id);
  frame.mutable_chunk()->set_tensor(tensor);
  frame.mutable_chunk()->set_data(data);
  return frame;
}

inline v1::StreamRequest Cancel(uint64_t id) {
  v1::StreamRequest frame = Frame(id);
  frame.mutable_cancel();
  return frame;
}

// The same request, with all of its bytes to follow.
inline v1::RunRequest Chunked(v1::RunRequest request) {
  for (v1::Tensor& input : *request.mutable_inputs()) {
    input.set_chunked(true);
    input.clear_data();
  }
  return request;
}

inline bool IsWhole(const v1::Tensor& tensor) {
  return std::ssize(tensor.data()) >= SpecFromProto(tensor)->bytes();
}

// One open stream to the server, and the frames that have come on it.
class StreamTest : public RpcTest {
 protected:
  using Result = absl::StatusOr<v1::RunResponse>;

  void SetUp() override {
    RpcTest::SetUp();
    Open();
  }

  // Moves to a new server.
  void Reopen(const RpcOptions& options) {
    context_->TryCancel();
    stream_.reset();
    Listen(options);
    Open();
  }

  void TearDown() override {
    context_->TryCancel();
    RpcTest::TearDown();
  }

  void Send(const v1::StreamRequest& frame) { ASSERT_TRUE(stream_->Write(frame)); }

  // Reads until the result for `id` is whole.
  Result Await(uint64_t id) {
    while (!results_.contains(id) ||
           (results_[id].ok() && !std::ranges::all_of(results_[id]->outputs(), IsWhole))) {
      v1::StreamResponse frame;
      if (!stream_->Read(&frame)) return absl::UnknownError("the stream ended");
      Keep(frame);
    }
    return std::move(results_.extract(id).mapped());
  }

  // Also shows that the server has handled every earlier frame.
  void ExpectStreamWorks() {
    const HostRequest request = layer_.Next();
    Send(Header(99, Encode(request)));
    EXPECT_OK(Check(request, Await(99)));
  }

  absl::Status End() {
    v1::StreamResponse frame;
    EXPECT_FALSE(stream_->Read(&frame)) << "an extra frame for " << frame.id();
    EXPECT_TRUE(results_.empty());
    return FromGrpc(stream_->Finish());
  }

  std::optional<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::StreamRequest, v1::StreamResponse>> stream_;
  int chunks_read_ = 0;

 private:
  void Open() { stream_ = stub_->Stream(&context_.emplace()); }

  void Keep(uint64_t id, const v1::Result& message) {
    const absl::Status status = StatusFromProto(message);
    const Result result = status.ok() ? Result(message.response()) : status;
    EXPECT_TRUE(results_.emplace(id, result).second) << "two results for " << id;
  }

  void Keep(const v1::StreamResponse& frame) {
    for (const auto& entry : frame.bundle().entries()) Keep(entry.id(), entry.result());
    if (frame.has_result()) Keep(frame.id(), frame.result());
    if (!frame.has_chunk()) return;
    v1::Tensor& output = *results_.at(frame.id())->mutable_outputs(frame.chunk().tensor());
    EXPECT_TRUE(output.chunked());
    absl::Cord data = output.data();
    data.Append(frame.chunk().data());
    output.set_data(data);
    ++chunks_read_;
  }

  std::map<uint64_t, Result> results_;
};

}  // namespace deformd::server

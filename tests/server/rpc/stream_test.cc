#include <map>
#include <thread>

#include "server/rpc/stream_session.h"
#include "tests/server/rpc/rpc_fixture.h"

namespace deformd::server {
namespace {

using absl::StatusCode;
using Result = absl::StatusOr<v1::RunResponse>;

v1::StreamRequest Frame(uint64_t id) {
  v1::StreamRequest frame;
  frame.set_id(id);
  return frame;
}

v1::StreamRequest Header(uint64_t id, const v1::RunRequest& request) {
  v1::StreamRequest frame = Frame(id);
  *frame.mutable_header()->mutable_request() = request;
  return frame;
}

v1::StreamRequest Chunk(uint64_t id, int tensor, const absl::Cord& data) {
  v1::StreamRequest frame = Frame(id);
  frame.mutable_chunk()->set_tensor(tensor);
  frame.mutable_chunk()->set_data(data);
  return frame;
}

v1::StreamRequest Cancel(uint64_t id) {
  v1::StreamRequest frame = Frame(id);
  frame.mutable_cancel();
  return frame;
}

// The same request, with all of its bytes to follow.
v1::RunRequest Chunked(v1::RunRequest request) {
  for (v1::Tensor& input : *request.mutable_inputs()) {
    input.set_chunked(true);
    input.clear_data();
  }
  return request;
}

bool IsWhole(const v1::Tensor& tensor) {
  return std::ssize(tensor.data()) >= SpecFromProto(tensor)->bytes();
}

class StreamTest : public RpcTest {
 protected:
  void SetUp() override {
    RpcTest::SetUp();
    stream_ = stub_->Stream(&context_);
  }

  void TearDown() override {
    context_.TryCancel();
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

  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::StreamRequest, v1::StreamResponse>> stream_;
  int chunks_read_ = 0;

 private:
  void Keep(const v1::StreamResponse& frame) {
    if (frame.has_result()) {
      const absl::Status status = StatusFromProto(frame.result());
      const Result result = status.ok() ? Result(frame.result().response()) : status;
      EXPECT_TRUE(results_.emplace(frame.id(), result).second) << "two results for " << frame.id();
      return;
    }
    v1::Tensor& output = *results_.at(frame.id())->mutable_outputs(frame.chunk().tensor());
    EXPECT_TRUE(output.chunked());
    absl::Cord data = output.data();
    data.Append(frame.chunk().data());
    output.set_data(data);
    ++chunks_read_;
  }

  std::map<uint64_t, Result> results_;
};

TEST_F(StreamTest, AnswersEveryRequestBeforeItEnds) {
  std::vector<HostRequest> requests;
  for (int id = 0; id < 50; ++id) {
    Send(Header(id, Encode(requests.emplace_back(layer_.Next(2 + id % 5, 3)))));
  }
  stream_->WritesDone();
  for (int id = 0; id < 50; ++id) EXPECT_OK(Check(requests[id], Await(id)));
  EXPECT_OK(End());
}

TEST_F(StreamTest, AssemblesInterleavedChunks) {
  const std::array requests = {layer_.Next(), layer_.Next(5, 4)};
  const std::array messages = {WithDigests(Encode(requests[0]), Weights::kBytesAndDigest),
                               Encode(requests[1])};
  for (const int id : {0, 1}) Send(Header(id, Chunked(messages[id])));
  constexpr size_t kOddSize = 333;
  for (size_t offset = 0; offset < 4 * kKiB; offset += kOddSize) {
    for (const int id : {0, 1}) {
      for (int tensor = 0; tensor < messages[id].inputs_size(); ++tensor) {
        Send(Chunk(id, tensor, messages[id].inputs(tensor).data().Subcord(offset, kOddSize)));
      }
    }
  }
  for (const int id : {0, 1}) EXPECT_OK(Check(requests[id], Await(id)));
  EXPECT_EQ(engine_->stats().tensors.entries, 2);
}

TEST_F(StreamTest, SendsALargeOutputInChunks) {
  const HostRequest request = LargeOutput(6);
  Send(Header(1, Encode(request)));
  EXPECT_OK(Check(request, Await(1)));
  EXPECT_EQ(chunks_read_, 6);
}

TEST_F(StreamTest, ABadFrameFailsOnlyItsRequest) {
  const v1::RunRequest waiting = Chunked(Encode(layer_.Next()));
  const std::vector<std::pair<std::string, v1::StreamRequest>> cases = {
      {"input 'bias' has 33 bytes, expected 32", Chunk(1, 0, absl::Cord(std::string(33, 'x')))},
      {"tensor 5, expected 0 to 4", Chunk(1, 5, absl::Cord("x"))},
      {"tensor -1", Chunk(1, -1, absl::Cord("x"))},
      {"second header", Header(1, waiting)},
      {"frame is empty", Frame(1)},
  };
  for (const auto& [complaint, frame] : cases) {
    Send(Header(1, waiting));
    Send(frame);
    EXPECT_THAT(Await(1), IsInvalid(complaint));
    EXPECT_EQ(engine_->stats().admitted_bytes, 0);
  }
  Send(Frame(2));
  EXPECT_THAT(Await(2), IsInvalid("frame is empty"));
  ExpectStreamWorks();
}

TEST_F(StreamTest, DropsTheFramesOfARefusedRequest) {
  v1::RunRequest huge = Chunked(Encode(layer_.Next()));
  for (const char* name : {"input", "offset", "mask"}) InputOf(huge, name).set_shape(0, 1 << 20);
  Send(Header(1, huge));
  Send(Chunk(1, 1, absl::Cord("late")));
  Send(Cancel(1));
  EXPECT_THAT(Await(1), FailsWith(StatusCode::kOutOfRange, "expected at most"));
  ExpectStreamWorks();
  stream_->WritesDone();
  EXPECT_OK(End());
}

TEST_F(StreamTest, AdmitsByTheHeaderBeforeAnyChunk) {
  const v1::RunRequest over_half = Chunked(Encode(LargeOutput(20)));
  Send(Header(1, over_half));
  Send(Header(2, over_half));
  EXPECT_THAT(Await(2), FailsWith(StatusCode::kResourceExhausted, "busy"));
  ExpectStreamWorks();
}

TEST_F(StreamTest, CancelsArrivingAndQueuedRequests) {
  const BusyLane busy(*engine_);
  const int64_t before = engine_->stats().admitted_bytes;
  Send(Header(1, Chunked(Encode(layer_.Next()))));
  Send(Header(2, Encode(layer_.Next())));
  for (const int id : {1, 2}) {
    Send(Cancel(id));
    EXPECT_THAT(Await(id), FailsWith(StatusCode::kCancelled));
  }
  EXPECT_EQ(engine_->stats().admitted_bytes, before);
}

TEST_F(StreamTest, TimesOutArrivingAndQueuedRequests) {
  const BusyLane busy(*engine_);
  for (const v1::RunRequest& request : {Chunked(Encode(layer_.Next())), Encode(layer_.Next())}) {
    for (const absl::Duration timeout : {absl::Milliseconds(2), -absl::InfiniteDuration()}) {
      v1::StreamRequest frame = Header(1, request);
      *frame.mutable_header()->mutable_timeout() = ToProto(timeout);
      Send(frame);
      EXPECT_THAT(Await(1), FailsWith(StatusCode::kDeadlineExceeded));
      EXPECT_EQ(engine_->stats().queued_requests, 0);
    }
  }
}

TEST_F(StreamTest, AFarTimeoutDoesNotPass) {
  const HostRequest request = layer_.Next();
  v1::StreamRequest frame = Header(1, Encode(request));
  *frame.mutable_header()->mutable_timeout() = ToProto(absl::InfiniteDuration());
  Send(frame);
  EXPECT_OK(Check(request, Await(1)));
}

TEST_F(StreamTest, FailsARequestWhoseChunksNeverCome) {
  Send(Header(1, Chunked(Encode(layer_.Next()))));
  stream_->WritesDone();
  EXPECT_THAT(Await(1), IsInvalid("input 'input' has 0 bytes"));
  EXPECT_OK(End());
}

TEST_F(StreamTest, ADisconnectFreesArrivingQueuedAndUnreadWork) {
  Send(Header(1, Encode(LargeOutput(6))));
  recorder_.AwaitRequests(1);
  BusyLane busy(*engine_);
  Send(Header(2, Chunked(Encode(layer_.Next()))));
  Send(Chunk(2, 1, absl::Cord("part")));
  Send(Header(3, Encode(layer_.Next())));
  AwaitQueued(1);
  EXPECT_GT(engine_->stats().admitted_bytes, 6 * kMiB);
  context_.TryCancel();
  recorder_.AwaitRequests(3);
  EXPECT_EQ(engine_->stats().queued_requests, 0);
  busy.Release();
  while (engine_->stats().admitted_bytes > 0) std::this_thread::yield();
}

TEST_F(StreamTest, StopsReadingFromAClientThatDoesNotRead) {
  constexpr int kRequests = 8 * StreamSession::kMaxUnsentResults;
  const std::jthread writer([&] {
    for (int id = 0; id < kRequests; ++id) Send(Header(id, {}));
  });
  size_t handled = 0;
  while (handled != recorder_.AwaitRequests(StreamSession::kMaxUnsentResults).size()) {
    handled = recorder_.AwaitRequests(0).size();
    for (int call = 0; call < 20; ++call) Describe();  // The connection works all the while.
  }
  EXPECT_LT(handled, kRequests / 2);
  for (int id = 0; id < kRequests; ++id) EXPECT_TRUE(absl::IsInvalidArgument(Await(id).status()));
}

TEST_F(StreamTest, DrainingFinishesAcceptedWorkThenEndsTheStream) {
  BusyLane busy(*engine_);
  const HostRequest request = layer_.Next();
  Send(Header(1, Encode(request)));
  AwaitQueued(1);
  const std::jthread drain([&] { server_->Drain(absl::InfiniteDuration()); });
  absl::Status refusal;
  do {
    Send(Header(2, {}));
    refusal = Await(2).status();
  } while (absl::IsInvalidArgument(refusal));
  EXPECT_THAT(refusal, FailsWith(StatusCode::kUnavailable, "shutting down"));
  busy.Release();
  EXPECT_OK(Check(request, Await(1)));
  EXPECT_THAT(End(), FailsWith(StatusCode::kUnavailable, "shutting down"));
}

TEST(OutboxTest, ASmallResultDoesNotWaitForALargeOne) {
  v1::RunResponse large;
  large.add_outputs()->set_data(std::string(2 * Outbox::kChunkBytes + 1, 'x'));
  Outbox outbox;
  outbox.Add(1, large);
  outbox.Add(2, absl::CancelledError());
  std::vector<uint64_t> ids;
  while (!outbox.empty()) ids.push_back(outbox.NextFrame().id());
  EXPECT_EQ(ids, (std::vector<uint64_t>{1, 2, 1, 1, 1}));
}

}  // namespace
}  // namespace deformd::server

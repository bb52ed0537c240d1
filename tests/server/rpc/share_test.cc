#include "tests/server/rpc/rpc_fixture.h"
#include "tests/server/support/shared_object.h"

namespace deformd::server {
namespace {

// A region of "ab...." behind an open Share call.
class ShareTest : public RpcTest {
 protected:
  void SetUp() override {
    RpcTest::SetUp();
    Listen({.regions = {.system = true}});
    share_ = stub_->Share(&context_);
    v1::ShareRequest request;
    request.set_shm_name(object_.name());
    request.set_bytes(6);
    ASSERT_TRUE(share_->Write(request));
    ASSERT_TRUE(share_->Read(&response_));
  }

  // Wraps the first two bytes into the other four.
  v1::RunRequest Pad() const {
    v1::RunRequest request =
        Encode({.op = "pad",
                .inputs = {{"input", HostTensor({DType::kUint8, {2}})}},
                .attributes = {{"pads", Ints{1, 1}}, {"mode", std::string("wrap")}}});
    v1::Tensor& input = InputOf(request, "input");
    input.clear_data();
    input.mutable_region()->set_name(response_.region());
    input.mutable_region()->set_bytes(2);
    v1::RegionRange& output = (*request.mutable_output_regions())["output"] = input.region();
    output.set_offset(2);
    output.set_bytes(4);
    return request;
  }

  const SharedObject object_{"ab...."};
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ShareRequest, v1::ShareResponse>> share_;
  v1::ShareResponse response_;
};

TEST_F(ShareTest, TheCallEndsAfterTheLastRequest) {
  BusyLane busy(*engine_);
  auto queued = std::async([&] { return Run(Pad()); });
  AwaitQueued(1);
  share_->WritesDone();
  auto at_end = std::async([&] {
    EXPECT_OK(FromGrpc(share_->Finish()));
    return object_.Contents();
  });
  v1::RunRequest probe = Pad();
  InputOf(probe, "input").mutable_region()->set_bytes(0);  // Refused either way.
  while (!absl::IsNotFound(Run(probe).status())) continue;
  busy.Release();
  EXPECT_EQ(at_end.get(), "abbaba");
  ASSERT_OK_AND_ASSIGN(const v1::RunResponse response, queued.get());
  EXPECT_TRUE(response.outputs(0).in_region());
  EXPECT_TRUE(response.outputs(0).data().empty());
}

TEST_F(ShareTest, ARequestOutlivesTheClientThatSharedItsRegion) {
  BusyLane busy(*engine_);
  auto queued = std::async([&] { return Run(Pad()); });
  AwaitQueued(1);
  context_.TryCancel();
  object_.Rewrite("");
  busy.Release();
  EXPECT_THAT(queued.get(), IsInvalid("has shrunk"));
  while (!absl::IsNotFound(Run(Pad()).status())) continue;
}

TEST_F(ShareTest, RefusesAmbiguousRequests) {
  v1::RunRequest both = Pad();
  InputOf(both, "input").set_data("ab");
  EXPECT_THAT(Run(both), IsInvalid("input 'input' is in a region and also sent"));

  grpc::ClientContext context;
  const auto empty = stub_->Share(&context);
  empty->WritesDone();
  EXPECT_THAT(FromGrpc(empty->Finish()), IsInvalid("no memory is named"));
}

TEST(IsLocal, KnowsLoopbackAndUnixSockets) {
  for (const char* address : {"127.0.0.1:1", "127.8.0.1:1", "[::1]:1", "localhost:1", "unix:a"}) {
    EXPECT_TRUE(IsLocal(address)) << address;
  }
  for (const char* address : {"0.0.0.0:1", "[::]:1", "10.0.0.127:1", "127.example:1"}) {
    EXPECT_FALSE(IsLocal(address)) << address;
  }
}

}  // namespace
}  // namespace deformd::server

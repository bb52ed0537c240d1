// The real server, with a device that really faults, hangs or runs out of memory.

#include <absl/strings/str_cat.h>
#include <grpcpp/impl/rpc_method.h>
#include <grpcpp/support/sync_stream.h>

#include "client/transport/channel.h"
#include "tests/e2e/served_test.h"
#include "tests/faults/saboteur.h"

namespace deformd {
namespace {

using testing::HasSubstr;

// Follows one service of a health port. Its two messages are simple enough to write out.
class ProbeWatch {
 public:
  ProbeWatch(const std::string& address, const std::string& service) {
    const grpc::Slice request(std::string{'\n', static_cast<char>(service.size())} + service);
    channel_ = transport::OpenChannel(address, {});
    reader_.reset(grpc::internal::ClientReaderFactory<grpc::ByteBuffer>::Create(
        channel_.get(),
        {"/grpc.health.v1.Health/Watch", grpc::internal::RpcMethod::SERVER_STREAMING}, &context_,
        grpc::ByteBuffer(&request, 1)));
  }

  std::string Next() {
    grpc::ByteBuffer response;
    grpc::Slice bytes;
    if (!reader_->Read(&response) || !response.DumpToSingleSlice(&bytes).ok()) return "ended";
    return bytes.size() == 2 && bytes.begin()[1] == 1 ? "serving" : "not serving";
  }

 private:
  std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<grpc::ByteBuffer>> reader_;
};

class Faults : public ServedTest {
 protected:
  void SetUp() override {
    options.environment.push_back("LD_PRELOAD=" + saboteur::LibraryPath());
    options.environment.push_back(absl::StrCat(saboteur::kFolderVariable, "=", folder / ""));
    options.more_arguments = {"--health=127.0.0.1:0", "--device-memory=1GiB", "--threads=1"};
    if (!hang_seconds.empty()) options.more_arguments.push_back("--hang-seconds=" + hang_seconds);
    ServedTest::SetUp();
  }

  void ExpectLoss(const HostRequest& request, const char* cause) {
    ProbeWatch liveness(server.health_address, "liveness");
    ProbeWatch readiness(server.health_address, "readiness");
    EXPECT_EQ(liveness.Next(), "serving");
    EXPECT_EQ(readiness.Next(), "serving");
    EXPECT_THAT(client->Run(WithoutHandles(request), {.failovers = 0}),
                FailsWith(absl::StatusCode::kUnavailable, "the device is lost", cause));
    EXPECT_EQ(liveness.Next(), "not serving");
    EXPECT_EQ(readiness.Next(), "not serving");
    const Process::Exit exit = std::exchange(server.process, nullptr)->Wait();
    EXPECT_EQ(exit.code, 3);
    EXPECT_THAT(exit.err, HasSubstr(cause));
  }

  // The saboteur's kernel takes 4 s, and no CPU runs a large layer in 10 ms.
  std::string hang_seconds = GetParam() == "cpu" ? "0.01" : "2";
};

// These have the chart's settings.
class GpuFaults : public Faults {
 protected:
  GpuFaults() {
    hang_seconds.clear();
    options.environment = {"CUDA_MODULE_LOADING=EAGER"};
  }
};

TEST_P(Faults, AHungKernelEndsTheServer) {
  folder.Write(saboteur::kHang, "");
  const int64_t channels = GetParam() == "cpu" ? 512 : 4;
  ExpectLoss(Convolution({channels, channels, /*side=*/64}), "a launch has not ended");
}

TEST_P(GpuFaults, AnIllegalAddressEndsTheServer) {
  ASSERT_OK(RunAndCheck(Convolution()));
  folder.Write(saboteur::kFault, "");
  ExpectLoss(Convolution({.side = 64}), "illegal memory access");
}

TEST_P(GpuFaults, RunningOutOfMemoryFailsOneRequest) {
  const HostRequest large = Convolution({.side = 256});
  folder.Write(saboteur::kStarve, "");
  EXPECT_THAT(client->Run(WithoutHandles(large), {.retry_for = absl::ZeroDuration()}),
              FailsWith(absl::StatusCode::kResourceExhausted, "out of memory"));
  EXPECT_OK(client->Run({.op = "pad",
                         .inputs = {{"input", Convolution().inputs["bias"]}},
                         .attributes = {{"pads", Ints{1, 1}}}}));
  EXPECT_EQ(ProbeWatch(server.health_address, "readiness").Next(), "serving");
  std::filesystem::remove(folder / saboteur::kStarve);
  EXPECT_OK(RunAndCheck(large));
}

INSTANTIATE_TEST_SUITE_P(, Faults, DeviceNames(), DeviceName);
INSTANTIATE_TEST_SUITE_P(, GpuFaults, testing::Values("cuda"), DeviceName);

}  // namespace
}  // namespace deformd

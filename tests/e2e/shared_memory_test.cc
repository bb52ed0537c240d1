// Shared regions between real processes.

#include <csignal>

#include "client/cuda_memory.h"
#include "client/shared_region.h"
#include "tests/e2e/served_test.h"
#include "tests/reference/reference.h"

namespace deformd {
namespace {

using absl::StatusCode;

constexpr int64_t kRoom = 1 << 20;

// Its server has room for one region.
class Sharing : public ServedTest {
 protected:
  Sharing() {
    options.listen = "unix:" + folder / "socket";
    options.more_arguments = {"--shared-memory", "--cuda-ipc", "--max-regions", "1"};
  }

  // A convolution with its input at the region's start and its output at kRoom.
  Request InRegion(const SharedRegion& region) const {
    Request request = info.WithHandles(layer).value();
    request.shared_inputs["input"] = {request.inputs.extract("input").mapped().spec(),
                                      region.Range(0, kRoom)};
    request.shared_outputs["output"] = region.Range(kRoom, kRoom);
    return request;
  }

  std::vector<std::string> LoadArguments(const std::string& memory, const char* duration) {
    const std::string rows = folder.Write("rows.json", R"([
        {"name": "a", "op": "deform_conv2d", "input": [1, 8, 9, 7], "out_channels": 4, "kernel": 3},
        {"name": "b", "op": "border_align", "input": [1, 16, 9, 7], "boxes_per_image": 63,
         "pool_size": 10, "box_half_extent": [1, 4]}])");
    return {"--server",      server.address,
            "--workloads",   rows,
            "--memory",      memory,
            "--concurrency", "8",
            "--check",       "1",
            "--warmup",      "0",
            "--duration",    duration};
  }

  static std::vector<std::string> Memories() {
    if (GetParam() == "cpu") return {"system"};
    return {"system", "cuda"};
  }

  const HostRequest layer = Convolution({.side = 64});
};

TEST_P(Sharing, TensorsInSystemMemoryDoNotCrossTheSocket) {
  EXPECT_TRUE(info.shared_memory);
  EXPECT_EQ(info.cuda_ipc, GetParam() == "cuda");
  ASSERT_OK_AND_ASSIGN(auto region, SharedRegion::InSystemMemory(server.address, 2 * kRoom));
  const HostTensor& input = layer.inputs.at("input");
  std::ranges::copy(input.bytes(), region->data());
  const Request request = InRegion(*region);
  ASSERT_OK_AND_ASSIGN(const Reply reply, client->Run(request));
  EXPECT_TRUE(reply.outputs.empty());
  HostTensor output(reply.shared_outputs.at("output"));
  std::copy_n(region->data() + kRoom, output.bytes().size(), output.bytes().begin());
  EXPECT_OK(reference::Check(layer, {{"output", output}}, 1024));
  auto metrics = Metrics();
  EXPECT_EQ(metrics[R"(deformd_tensor_bytes_total{direction="received"})"],
            BytesOf(layer.inputs) - input.spec().bytes());
  EXPECT_EQ(metrics[R"(deformd_tensor_bytes_total{direction="sent"})"], 0);

  EXPECT_THAT(SharedRegion::InSystemMemory(server.address, 1),
              FailsWith(StatusCode::kResourceExhausted, "regions are in use"));
  region.reset();
  EXPECT_THAT(client->Run(request), FailsWith(StatusCode::kNotFound, "input 'input'"));
  // An open region does not hold up a stop.
  ASSERT_OK_AND_ASSIGN(region, SharedRegion::InSystemMemory(server.address, 1));
  EXPECT_OK(server.Stop());
  server.process.reset();
}

TEST_P(Sharing, TensorsInCudaMemoryAreNotCopied) {
  if (GetParam() == "cpu") GTEST_SKIP() << "CUDA IPC needs a GPU";
  // The region starts inside its allocation, as a framework's tensors do.
  constexpr int64_t kStart = 512;
  ASSERT_OK_AND_ASSIGN(const auto memory, CudaMemory::Allocate(4 * kRoom));
  EXPECT_THAT(SharedRegion::InCudaMemory(server.address, memory->data() + kStart, 4 * kRoom),
              IsInvalid("expected a range within"));
  ASSERT_OK_AND_ASSIGN(const auto region, SharedRegion::InCudaMemory(
                                              server.address, memory->data() + kStart, 2 * kRoom));
  ASSERT_OK(memory->Write(kStart, layer.inputs.at("input").bytes()));
  ASSERT_OK_AND_ASSIGN(const Reply reply, client->Run(InRegion(*region)));
  HostTensor output(reply.shared_outputs.at("output"));
  ASSERT_OK(memory->Read(kStart + kRoom, output.bytes()));
  EXPECT_OK(reference::Check(layer, {{"output", output}}, 1024));
  auto metrics = Metrics();
  EXPECT_LT(metrics[R"(deformd_tensor_bytes_total{direction="uploaded"})"],
            BytesOf(layer.inputs) - layer.inputs.at("input").spec().bytes() / 2);
  EXPECT_EQ(metrics[R"(deformd_tensor_bytes_total{direction="downloaded"})"], 0);
}

TEST_P(Sharing, TheLoadToolChecksRepliesInRegions) {
  for (const std::string& memory : Memories()) {
    const auto exit = Process::Start("deformd-load", LoadArguments(memory, "0.2s")).value()->Wait();
    EXPECT_EQ(exit.code, 0) << exit.err;
  }
}

TEST_P(Sharing, AClientThatDiesMidRequestLeavesNothingBehind) {
  for (const std::string& memory : Memories()) {
    const auto served = [&] {
      return Metrics()[R"(deformd_requests_total{op="border_align",status="OK"})"];
    };
    const double before = served();
    const auto load = Process::Start("deformd-load", LoadArguments(memory, "60s")).value();
    const absl::Time give_up = absl::Now() + absl::Seconds(30);
    while (served() < before + 20) ASSERT_LT(absl::Now(), give_up);
    load->Signal(SIGKILL);
    while (!SharedRegion::InSystemMemory(server.address, 1).ok() ||
           Metrics()["deformd_budget_used_bytes"] > 0) {
      ASSERT_LT(absl::Now(), give_up);
    }
    EXPECT_OK(RunAndCheck(layer));
  }
}

INSTANTIATE_TEST_SUITE_P(, Sharing, DeviceNames(), DeviceName);

TEST(SharingFlags, SharingIsOffByDefault) {
  ASSERT_OK_AND_ASSIGN(const ServerProcess server, ServerProcess::Start({}));
  EXPECT_THAT(SharedRegion::InSystemMemory(server.address, 1),
              FailsWith(StatusCode::kUnimplemented, "--shared-memory"));
}

}  // namespace
}  // namespace deformd

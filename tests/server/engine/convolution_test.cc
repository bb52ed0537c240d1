#include <list>
#include <thread>

#include "tests/reference/reference.h"
#include "tests/server/support/convolutions.h"
#include "tests/server/support/engine_fixture.h"
#include "tests/support/op_testing.h"

namespace deformd::server {
namespace {

constexpr int kLanes = 3;
constexpr int kSamples = 256;

class EngineConvolutionTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    const absl::StatusOr<Device*> device = TestDevice(GetParam().device);
    if (!device.ok()) {
      SkipWithoutDevice(device.status());
      return;
    }
    ASSERT_OK_AND_ASSIGN(engine_, Engine::Create(**device, recorder_, {.lanes = kLanes}));
  }

  FutureReply Send(const HostRequest& request, Weights weights) {
    const SharedPlan plan =
        engine_->PlanFor(request.op, SpecsOf(request.inputs), request.attributes, {}).value();
    return Submit(*engine_, Fill(*engine_, plan, request.inputs, weights));
  }

  Recorder recorder_;
  std::unique_ptr<Engine> engine_;
};

INSTANTIATE_TEST_SUITE_P(, EngineConvolutionTest,
                         testing::Values(Backend{DeviceKind::kCpu}, Backend{DeviceKind::kCuda}),
                         BackendName);

ByName<HostTensor> OutputsOf(const Reply& reply) {
  ByName<HostTensor> outputs;
  for (const Reply::Output& output : reply.outputs) {
    HostTensor& tensor = outputs[std::string(output.name)] = HostTensor(output.spec);
    std::ranges::copy(output.bytes, tensor.bytes().begin());
  }
  return outputs;
}

TEST_P(EngineConvolutionTest, MixedSizesQueuedBehindABusyDeviceShareALaunch) {
  constexpr int kRequests = 64;
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    Convolutions layer(dtype, /*channels=*/64);
    std::list<BusyLane> busy;
    for (int lane = 0; lane < kLanes; ++lane) busy.emplace_back(*engine_);
    std::vector<HostRequest> requests;
    std::vector<FutureReply> replies;
    for (int index = 0; index < kRequests; ++index) {
      requests.push_back(layer.Next(5 + index / 8, 3 + 2 * (index % 8)));
      replies.push_back(
          Send(requests.back(), index == 0 ? Weights::kBytesAndDigest : Weights::kDigest));
    }
    busy.clear();
    for (int index = 0; index < kRequests; ++index) {
      SCOPED_TRACE(Describe(requests[index]));
      ASSERT_OK_AND_ASSIGN(const Reply reply, replies[index].get());
      EXPECT_EQ(reply.timing.batch_size, kRequests);
      EXPECT_OK(reference::Check(requests[index], OutputsOf(reply), Trials(kSamples)));
    }
  }
}

// Every lane uses the one kernel and its packed weights at once.
TEST_P(EngineConvolutionTest, ConcurrentClientsGetTheBitsOfALoneRun) {
  Convolutions layer(DType::kFloat16, /*channels=*/64);
  std::map<int, std::pair<HostRequest, ByName<HostTensor>>> cases;
  for (int client = 0; client < 8; ++client) {
    auto& [request, alone] = cases[client];
    request = layer.Next(9 + client, 16 - client);
    ASSERT_OK_AND_ASSIGN(const Reply reply, Send(request, Weights::kBytes).get());
    alone = OutputsOf(reply);
    ASSERT_OK(reference::Check(request, alone, Trials(kSamples)));
  }
  const auto client = [this](const HostRequest& request, const ByName<HostTensor>& alone) {
    for (int round = 0; round < Trials(10); ++round) {
      const Weights weights = round == 0 ? Weights::kBytesAndDigest : Weights::kDigest;
      ASSERT_OK_AND_ASSIGN(const Reply reply, Send(request, weights).get());
      ASSERT_TRUE(SameBits(OutputsOf(reply), alone));
    }
  };
  std::list<std::jthread> clients;
  for (const auto& [name, work] : cases) clients.emplace_back(client, work.first, work.second);
}

}  // namespace
}  // namespace deformd::server

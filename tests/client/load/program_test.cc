// The real deformd-load against real servers on loopback. No test depends on how fast they are.

#include <algorithm>
#include <cmath>

#include "client/files/tensor_file.h"
#include "client/workloads/workload.h"
#include "server/rpc/rpc_server.h"
#include "tests/client/scratch_folder.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status_matchers.h"

namespace deformd::load {
namespace {

using Words = std::vector<std::string>;
using testing::HasSubstr;

// A CPU whose first buffer, which a server fills with packed weights, is wiped after some batches.
class FailingDevice final : public Device, public server::Observer {
 public:
  explicit FailingDevice(int good_batches) : good_batches_(good_batches) {}

  const DeviceInfo& info() const override { return cpu_->info(); }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override { return cpu_->CreateStream(); }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override { return cpu_->CreateEvent(); }
  absl::StatusOr<Buffer> AllocateHost(int64_t bytes) override { return cpu_->AllocateHost(bytes); }
  PoolUsage device_usage() const override { return cpu_->device_usage(); }
  PoolUsage host_usage() const override { return cpu_->host_usage(); }

  absl::StatusOr<Buffer> Allocate(int64_t bytes, Stream& stream) override {
    absl::StatusOr<Buffer> buffer = cpu_->Allocate(bytes, stream);
    if (first_.empty() && buffer.ok()) first_ = {buffer->data(), static_cast<size_t>(bytes)};
    return buffer;
  }

  void OnBatch(const server::BatchReport& /*batch*/) override {
    if (--good_batches_ == 0) std::ranges::fill(first_, std::byte{0});
  }

 private:
  const std::unique_ptr<Device> cpu_ = OpenDevice("cpu", {.threads = 1}).value();
  int good_batches_;
  std::span<std::byte> first_;
};

class Load : public testing::Test {
 protected:
  Process::Exit Run(const std::string& address, Words words) const {
    words.insert(words.end(),
                 {"--server", address, "--warmup", "0", "--json", folder / "out.json"});
    if (std::ranges::count(words, "--duration") == 0)
      words.insert(words.end(), {"--duration", "0.2s"});
    return Process::Start("deformd-load", words).value()->Wait();
  }

  // A number at the top level of the JSON.
  double Field(const std::string& name) const {
    const std::string json = ContentsOf(folder / "out.json");
    const std::string key = "\n  \"" + name + "\": ";
    const size_t found = json.find(key);
    return found == std::string::npos ? std::nan("") : std::stod(json.substr(found + key.size()));
  }

  static ServerProcess Serve() {
    return ServerProcess::Start({.more_arguments = {"--threads", "1"}}).value();
  }

  ScratchFolder folder;
  const std::string rows = folder.Write("rows.json", R"([
      {"name": "small", "op": "deform_conv2d", "input": [1, 4, 8, 8], "out_channels": 4, "kernel": 3},
      {"name": "rare", "op": "deform_conv2d", "input": [1, 8, 9, 7], "out_channels": 2, "kernel": 1}
  ])");
};

TEST_F(Load, SweepsAMixOverTwoServers) {
  const ServerProcess first = Serve();
  const ServerProcess second = Serve();
  const Process::Exit exit =
      Run(first.address,
          {"--server", second.address, "--workloads", rows, "--only", "small=1e9,rare", "--dtype",
           "float16", "--concurrency", "2,4", "--check", "1", "--html", folder / "out.html"});
  ASSERT_EQ(exit.code, 0) << exit.err;
  EXPECT_EQ(exit.err, "");
  EXPECT_THAT(exit.out, HasSubstr("input float16[1, 4, 8, 8]"));
  EXPECT_THAT(exit.out, testing::ContainsRegex("\n  rare +0 +0 +- "));
  for (const std::string& address : {first.address, second.address}) {
    EXPECT_THAT(exit.out, testing::ContainsRegex("\n  " + address + " +[1-9]"));
  }
  EXPECT_NEAR(Field("requests_per_second") * Field("seconds"), Field("succeeded"), 1e-6);
  EXPECT_GT(Field("p50_ms"), 0);
  EXPECT_GE(Field("p99_ms"), Field("p50_ms"));
  EXPECT_GE(Field("mean_batch_size"), 1);
  EXPECT_GT(Field("checked"), 8);
  EXPECT_EQ(Field("failed") + Field("wrong"), 0);
  EXPECT_THAT(ContentsOf(folder / "out.html"), HasSubstr("<title>concurrency 4: "));
}

TEST_F(Load, AnOverloadedOpenLoopCountsFromTheScheduleAndAccountsForEveryRequest) {
  const ServerProcess server = Serve();
  const Process::Exit exit =
      Run(server.address, {"--workloads", rows, "--rate", "1e7", "--max-in-flight", "1"});
  ASSERT_EQ(exit.code, 0) << exit.err;
  EXPECT_EQ(Field("succeeded") + Field("unsent"), 2e6);
  // The last call was due in the first milliseconds, and ended after the step's 200.
  EXPECT_GT(Field("max_ms"), 200);
  EXPECT_EQ(Field("mean_batch_size"), 1);
  EXPECT_THAT(exit.out, HasSubstr("--max-in-flight"));
}

TEST_F(Load, SearchesDownToItsFloorWithTheUsersTensors) {
  const ServerProcess server = Serve();
  const HostRequest layer = MakeRequest(ReadWorkloads(rows)->front(), {}).value();
  ASSERT_OK(WriteTensors(folder / "a:b.safetensors", layer.inputs));
  ASSERT_OK(WriteTensors(folder / "npy", layer.inputs));
  const Process::Exit exit =
      Run(server.address, {"--op", "deform_conv2d", "--attr", "padding=0,0",  //
                           "--in", "input=" + folder / "npy/input.npy",       //
                           "--in", "offset=" + folder / "a:b.safetensors:offset", "--in",
                           "weight=" + folder / "a:b.safetensors:weight",  //
                           "--p99-limit", "1us", "--rate", "100", "--arrivals", "poisson"});
  EXPECT_EQ(exit.code, 1);
  EXPECT_EQ(exit.err, "deformd-load: no rate was sustained within the p99 limit\n");
  EXPECT_THAT(exit.out, HasSubstr("100/s Poisson"));
  EXPECT_EQ(Field("rate"), 50);
}

TEST_F(Load, FailsOnAServerThatStartsToReturnWrongResults) {
  // It is right for both variants and the warm-up's one call.
  FailingDevice device(/*good_batches=*/3);
  const auto engine = server::Engine::Create(device, device).value();
  const auto rpc = server::RpcServer::Start(*engine, {.address = "127.0.0.1:0"}).value();
  const Process::Exit exit =
      Run(rpc->address(), {"--workloads", rows, "--only", "small", "--check", "1"});
  EXPECT_EQ(exit.code, 1);
  EXPECT_THAT(exit.err, HasSubstr("'small' from " + rpc->address() + ": output 'output'"));
  EXPECT_GT(Field("wrong"), 0);
  EXPECT_EQ(Field("wrong"), Field("checked") - 3);
}

TEST_F(Load, RefusesBadInputWithOneMessageAndNoFile) {
  const ServerProcess server = Serve();
  const std::pair<Words, std::string> cases[] = {
      {{}, "nothing to send"},
      {{"--only", "nope"}, "unknown workload 'nope'"},
      {{"--workloads", rows, "--only", "small=0"}, "positive weight"},
      {{"--workloads", rows, "--dtype", "half"}, "--dtype is 'half'"},
      {{"--workloads", rows, "--duration", "10"}, "--duration is '10'"},
      {{"--workloads", rows, "--rate", "nan"}, "--rate is nan"},
      {{"--workloads", rows, "--html", folder / "."}, "is not a file"},
      {{"--op", "deform_conv2d", "--in", "input=" + folder / "lost.npy"}, "lost.npy"},
      {{"--op", "deform_conv2d", "--check", "0"}, "'input'"},
  };
  for (const auto& [words, cause] : cases) {
    const Process::Exit exit = Run(server.address, words);
    EXPECT_EQ(exit.code, 1) << cause;
    EXPECT_THAT(exit.err, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(exit.err, '\n'), 1) << exit.err;
  }
  EXPECT_EQ(folder.List(), std::set<std::string>{"rows.json"});
}

}  // namespace
}  // namespace deformd::load

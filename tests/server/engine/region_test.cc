#include <atomic>
#include <thread>

#include "kernels/core/error.h"
#include "server/engine/region_registry.h"
#include "tests/server/support/engine_fixture.h"
#include "tests/server/support/shared_object.h"

namespace deformd::server {
namespace {

using absl::StatusCode;

constexpr RegionKind kSystem = RegionKind::kSystem;

DeviceInfo Cpu() { return {.kind = DeviceKind::kCpu, .id = "cpu", .model = "", .processors = 1}; }

std::shared_ptr<const SharedRegion> OpenAll(const SharedObject& object) {
  return SharedRegion::Open({kSystem, object.name(), 0, std::ssize(object.Contents())}, Cpu())
      .value();
}

// Appends "de" to three bytes of input.
absl::StatusOr<std::unique_ptr<Request>> AdmitIn(Engine& engine, const RegionRefs& regions) {
  const Append call{"???", "de"};
  ABSL_ASSIGN_OR_RETURN(auto request, engine.Admit({call.MakePlan(), {}, regions}));
  std::ranges::copy(std::as_bytes(std::span(call.weight)), request->Receive("weight", 2)->begin());
  return request;
}

RegionRefs InputThenOutput(const std::shared_ptr<const SharedRegion>& region) {
  return {{{"input", {region, 0, 3}}}, {{"output", {region, 3, 5}}}};
}

TEST(RegionRegistry, RefusesWhatIsOffWrongOrTooMany) {
  const SharedObject object("12345678");
  const RegionSpec all{kSystem, object.name(), 0, 8};
  EXPECT_THAT(RegionRegistry(Cpu(), {.cuda = true}).Register("a", all),
              FailsWith(StatusCode::kUnimplemented, "--shared-memory"));
  EXPECT_THAT(RegionRegistry(Cpu(), {.cuda = true}).Register("a", {RegionKind::kCuda}),
              FailsWith(StatusCode::kUnimplemented, "needs a GPU"));

  RegionRegistry registry(Cpu(), {.system = true, .max_regions = 2});
  EXPECT_THAT(registry.Register("a", {RegionKind::kCuda}),
              FailsWith(StatusCode::kUnimplemented, "--cuda-ipc"));
  EXPECT_THAT(registry.Register("", all), IsInvalid("name"));
  EXPECT_THAT(registry.Register("a", {kSystem, object.name() + "x"}), IsInvalid("No such file"));
  EXPECT_THAT(registry.Register("a", {kSystem, object.name() + '\0'}), IsInvalid("NUL"));
  for (const auto& [offset, bytes] :
       {std::pair<int64_t, int64_t>{1, 8}, {-1, 1}, {1, -1}, {INT64_MAX, INT64_MAX}}) {
    EXPECT_THAT(registry.Register("a", {kSystem, object.name(), offset, bytes}),
                IsInvalid("expected a range within the memory's 8 bytes"));
  }
  ASSERT_OK(registry.Register("a", all));
  EXPECT_THAT(registry.Register("a", all), FailsWith(StatusCode::kAlreadyExists));
  ASSERT_OK(registry.Register("b", all));
  EXPECT_THAT(registry.Register("c", all), FailsWith(StatusCode::kResourceExhausted));
  registry.Unregister("a");
  EXPECT_THAT(registry.Find("a"), FailsWith(StatusCode::kNotFound, "'a'"));
  EXPECT_THAT(registry.List(), testing::ElementsAre(testing::Key("b")));
}

TEST_P(EngineTest, ARegionLivesUntilItsLastRequestEnds) {
  const SharedObject object("..abc.......");
  RegionRegistry registry(Cpu(), {.system = true});
  std::atomic<bool> closed = false;
  ASSERT_OK(registry.Register("a", {kSystem, object.name(), 2, 9}, [&] { closed = true; }));
  BusyLane busy(*engine_);
  FutureReply future = Submit(*engine_, AdmitIn(*engine_, InputThenOutput(*registry.Find("a"))));
  registry.Unregister("a");
  EXPECT_FALSE(closed);
  busy.Release();
  ASSERT_OK_AND_ASSIGN(const Reply reply, future.get());
  EXPECT_TRUE(closed);
  EXPECT_TRUE(reply.outputs.front().in_region);
  EXPECT_EQ(TextOf(reply), "");
  EXPECT_EQ(object.Contents(), "..abcabcde..");
}

TEST_P(EngineTest, RefusesRangesThatAreWrongOrOverlap) {
  const SharedObject object("abc.....");
  const auto region = OpenAll(object);
  const RegionRef input{region, 0, 3};
  const std::pair<RegionRefs, std::string> cases[] = {
      {{{{"input", {region, 6, 3}}}}, "input 'input' is given 3 bytes at offset 6"},
      {{{{"input", {region, -1, 3}}}}, "within its region's 8 bytes"},
      {{{{"input", {region, INT64_MAX, INT64_MAX}}}}, "within its region's 8 bytes"},
      {{{{"input", {region, 0, 2}}}}, "expected 3 for uint8[3]"},
      {{{{"fault", input}}}, "'fault' is given a region, but"},
      {{{}, {{"typo", input}}}, "output 'typo'"},
      {{{{"input", input}}, {{"output", {region, 2, 5}}}}, "overlaps"},
      {{{{"input", input}}, {{"output", {OpenAll(object), 2, 5}}}}, "overlaps"},
  };
  for (const auto& [regions, cause] : cases) {
    EXPECT_THAT(AdmitIn(*engine_, regions), IsInvalid("append: ", cause));
  }
  EXPECT_EQ(device_->host_usage().reserved, 0);
}

TEST_P(EngineTest, ARegionThatShrinksOrChangesHarmsOnlyItsOwnRequest) {
  const std::array<SharedObject, 3> objects = {SharedObject("abc....."), SharedObject("abc....."),
                                               SharedObject("abc.....")};
  BusyLane busy(*engine_);
  auto early = AdmitIn(*engine_, InputThenOutput(OpenAll(objects[0])));
  objects[0].Rewrite("a");
  EXPECT_THAT(Submit(*engine_, std::move(early)).get(), IsInvalid("input 'input'", "has shrunk"));

  FutureReply late = Submit(*engine_, AdmitIn(*engine_, InputThenOutput(OpenAll(objects[1]))));
  FutureReply changed = Submit(*engine_, AdmitIn(*engine_, InputThenOutput(OpenAll(objects[2]))));
  FutureReply bystander = Send({});
  objects[1].Rewrite("");
  objects[2].Rewrite("xyz!!!!!");
  busy.Release();
  EXPECT_THAT(late.get(), IsInvalid("output 'output'", "has shrunk"));
  EXPECT_EQ(objects[1].Contents(), "");
  EXPECT_OK(changed.get());
  EXPECT_EQ(objects[2].Contents(), "xyzabcde");
  EXPECT_EQ(TextOf(bystander.get()), "inputweight");
}

TEST_P(EngineTest, RegionsComeAndGoWhileRequestsUseThem) {
  Restart({.lanes = 3});
  RegionRegistry registry(Cpu(), {.system = true});
  const auto client = [&](const std::string& name) {
    for (int round = 0; round < 50; ++round) {
      const SharedObject object(name + ".....");
      ASSERT_OK(registry.Register(name, {kSystem, object.name(), 0, 8}));
      FutureReply reply =
          Submit(*engine_, AdmitIn(*engine_, InputThenOutput(*registry.Find(name))));
      registry.Unregister(name);
      ASSERT_OK(reply.get());
      ASSERT_EQ(object.Contents(), name + name + "de");
    }
  };
  const std::jthread clients[] = {std::jthread(client, "one"), std::jthread(client, "two"),
                                  std::jthread(client, "six")};
}

TEST_P(EngineTest, CachesAWeightFromASystemRegion) {
  const SharedObject object("weight");
  const Append call{.input = ""};
  const Digest digest = Sha256(std::as_bytes(std::span(call.weight)));
  const auto send = [&](bool bytes_follow) {
    return Submit(*engine_, engine_->Admit({call.MakePlan(),
                                            {{"weight", {digest, bytes_follow}}},
                                            {{{"weight", {OpenAll(object), 0, 6}}}}}));
  };
  EXPECT_EQ(TextOf(send(true).get()), "weight");
  EXPECT_THAT(send(false).get(), IsInvalid("has a digest"));
  object.Rewrite("forged");
  EXPECT_THAT(send(true).get(), IsInvalid("SHA-256"));
  EXPECT_EQ(TextOf(Send(call, Weights::kDigest).get()), "weight");
}

TEST_P(EngineTest, KernelsUseACudaRegionInPlace) {
  const std::unique_ptr<Stream> stream = device_->CreateStream().value();
  const auto region = std::make_shared<SharedRegion>(RegionSpec{RegionKind::kCuda, "", 4, 12},
                                                     device_->Allocate(16, *stream).value());
  const Buffer host = device_->AllocateHost(8).value();
  const std::span text(reinterpret_cast<char*>(host.data()), 8);
  std::ranges::copy(std::string_view("abc....."), text.begin());
  ASSERT_OK(stream->Copy(region->device_data(), host.data(), 8));
  ASSERT_OK(stream->Synchronize());

  ASSERT_OK(Submit(*engine_, AdmitIn(*engine_, InputThenOutput(region))).get());
  ASSERT_OK(stream->Copy(host.data(), region->device_data(), 8));
  ASSERT_OK(stream->Synchronize());
  EXPECT_EQ(std::string(text.begin(), text.end()), "abcabcde");
  // Only the weight and the fault word are copied.
  const BatchReport batch = recorder_.batches().front();
  EXPECT_EQ(batch.uploaded_bytes, GetParam() == "cpu" ? 0 : 2 + sizeof(uint64_t));
  EXPECT_EQ(batch.downloaded_bytes, GetParam() == "cpu" ? 0 : sizeof(uint64_t));

  EXPECT_THAT(engine_->Admit({Append{.fault = 1}.MakePlan(), {}, {{{"fault", {region, 0, 8}}}}}),
              IsInvalid("multiple of 8"));
}

}  // namespace
}  // namespace deformd::server

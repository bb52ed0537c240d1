#include "tests/server/support/engine_fixture.h"

#include <algorithm>

#include "kernels/core/error.h"
#include "tests/server/support/fake_gpu.h"
#include "tests/support/op_testing.h"

namespace deformd::server {

absl::StatusOr<std::unique_ptr<Request>> Fill(Engine& engine, const SharedPlan& plan,
                                              const ByName<HostTensor>& inputs, Weights weights) {
  ByName<CacheRef> refs;
  for (const TensorSchema& schema : plan->op->schema.inputs) {
    const auto given = inputs.find(schema.name);
    if (!schema.weight || weights == Weights::kBytes || given == inputs.end()) continue;
    refs[given->first] = {Sha256(given->second.bytes()), weights == Weights::kBytesAndDigest};
  }
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Request> request, engine.Admit({plan, refs}));
  for (const auto& [name, tensor] : inputs) {
    if (refs.contains(name) && weights == Weights::kDigest) continue;
    ABSL_ASSIGN_OR_RETURN(const auto target, request->Receive(name, tensor.spec().bytes()));
    std::ranges::copy(tensor.bytes(), target.begin());
  }
  return request;
}

std::function<void(absl::StatusOr<Reply>)> Promise(FutureReply& future) {
  auto promise = std::make_shared<std::promise<absl::StatusOr<Reply>>>();
  future = promise->get_future();
  return [promise](absl::StatusOr<Reply> reply) {
    // ThreadSanitizer cannot see the prebuilt Abseil count a status's owners, so it gets only one.
    if (!reply.ok()) reply = absl::Status(reply.status().code(), reply.status().message());
    promise->set_value(std::move(reply));
  };
}

FutureReply Submit(Engine& engine, absl::StatusOr<std::unique_ptr<Request>> request,
                   Urgency urgency) {
  FutureReply future;
  const auto keep = Promise(future);
  const absl::Status queued =
      request.ok() ? engine.Submit(*std::move(request), urgency, keep).status() : request.status();
  if (!queued.ok()) keep(queued);
  return future;
}

BusyLane::BusyLane(Engine& engine, int64_t scratch_bytes) {
  const auto block = [this, released = released_.get_future().share()] {
    entered_.set_value();
    released.wait();
  };
  const std::future<void> entered = entered_.get_future();
  const Append call{.scratch_bytes = scratch_bytes, .on_launch = block};
  reply_ = Submit(engine, Fill(engine, call.MakePlan(), call.Inputs(), Weights::kBytes));
  entered.wait();
}

void BusyLane::Release() {
  if (!reply_.valid()) return;
  released_.set_value();
  EXPECT_OK(reply_.get());
}

void Recorder::OnBatch(const BatchReport& batch) {
  const std::scoped_lock lock(mutex_);
  batches_.push_back(batch);
}

void Recorder::OnRequest(const RequestReport& request) {
  const std::scoped_lock lock(mutex_);
  requests_.push_back(request);
  reported_.notify_all();
}

std::vector<BatchReport> Recorder::batches() {
  const std::scoped_lock lock(mutex_);
  return batches_;
}

std::vector<RequestReport> Recorder::AwaitRequests(int count) {
  std::unique_lock lock(mutex_);
  reported_.wait(lock, [&] { return std::ssize(requests_) >= count; });
  return requests_;
}

void EngineTest::SetUp() {
  const DeviceOptions options{.host_bytes = kPoolBytes, .device_bytes = kPoolBytes, .threads = 1};
  absl::StatusOr<std::unique_ptr<Device>> device =
      GetParam() == "fake_gpu" ? OpenFakeGpu(options) : OpenDevice(GetParam(), options);
  if (!device.ok()) {
    SkipWithoutDevice(device.status());
    return;
  }
  device_ = *std::move(device);
  Restart({.lanes = 1});
}

void EngineTest::TearDown() {
  engine_.reset();
  if (device_ == nullptr) return;
  EXPECT_EQ(device_->host_usage().in_use, 0);
  EXPECT_EQ(device_->device_usage().in_use, 0);
}

void EngineTest::Restart(EngineOptions options) {
  options.in_place_bytes = in_place_bytes_;
  engine_ = Engine::Create(*device_, recorder_, options).value();
}

absl::StatusOr<std::unique_ptr<Request>> EngineTest::Admit(const Append& call, Weights weights) {
  return Fill(*engine_, call.MakePlan(), call.Inputs(), weights);
}

FutureReply EngineTest::Send(const Append& call, Weights weights, Urgency urgency) {
  return Submit(*engine_, Admit(call, weights), urgency);
}

std::string TextOf(const absl::StatusOr<Reply>& reply) {
  if (!reply.ok()) return reply.status().ToString();
  const std::span<const std::byte> bytes = reply->outputs.front().bytes;
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace deformd::server

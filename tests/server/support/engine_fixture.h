#pragma once

#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "kernels/core/host_tensor.h"
#include "server/engine/engine.h"
#include "tests/server/support/append_op.h"
#include "tests/support/status_matchers.h"

namespace deformd::server {

inline constexpr int64_t kKiB = 1 << 10;
inline constexpr int64_t kMiB = 1 << 20;

// How a request brings the inputs that are weights.
enum class Weights { kBytes, kBytesAndDigest, kDigest };

using FutureReply = std::future<absl::StatusOr<Reply>>;

// Admits a request and copies its bytes in.
absl::StatusOr<std::unique_ptr<Request>> Fill(Engine& engine, const SharedPlan& plan,
                                              const ByName<HostTensor>& inputs, Weights weights);

// A callback whose reply goes to `future`.
std::function<void(absl::StatusOr<Reply>)> Promise(FutureReply& future);

// The reply to a request, or the error that kept it from the queue.
FutureReply Submit(Engine& engine, absl::StatusOr<std::unique_ptr<Request>> request,
                   Urgency urgency = {});

// Keeps one of an engine's lanes busy from its construction until Release.
class BusyLane {
 public:
  explicit BusyLane(Engine& engine, int64_t scratch_bytes = 0);
  ~BusyLane() { Release(); }

  void Release();

 private:
  std::promise<void> entered_;
  std::promise<void> released_;
  FutureReply reply_;
};

// Remembers what an engine and its front ends report.
class Recorder final : public Observer {
 public:
  void OnBatch(const BatchReport& batch) override;
  void OnRequest(const RequestReport& request) override;

  std::vector<BatchReport> batches();

  // All so far, once there are at least `count`.
  std::vector<RequestReport> AwaitRequests(int count);

 private:
  std::mutex mutex_;
  std::condition_variable reported_;
  std::vector<BatchReport> batches_;
  std::vector<RequestReport> requests_;
};

// Runs each test with the Append operator on a CPU, a fake GPU and a real one. Each pool holds
// kPoolBytes, and the engine has one lane unless the test restarts it.
class EngineTest : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kPoolBytes = 16 * kMiB;

  void SetUp() override;
  void TearDown() override;

  void Restart(EngineOptions options);

  absl::StatusOr<std::unique_ptr<Request>> Admit(const Append& call,
                                                 Weights weights = Weights::kBytesAndDigest);
  FutureReply Send(const Append& call, Weights weights = Weights::kBytesAndDigest,
                   Urgency urgency = {});

  int64_t in_place_bytes_ = 0;  // So that small requests are copied as large ones are.
  Recorder recorder_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Engine> engine_;
};

// An Append's output, or its error as text.
std::string TextOf(const absl::StatusOr<Reply>& reply);

}  // namespace deformd::server

// The engine alone, with and without batching.

#include <latch>
#include <semaphore>

#include "kernels/core/error.h"
#include "server/engine/engine.h"
#include "tests/bench/serving/measures.h"
#include "tests/server/support/convolutions.h"

namespace deformd::bench {
namespace {

constexpr int kRequests = 64;

// Holds the engine's one lane at the end of a batch, so that requests queue behind it.
class Gate final : public server::Observer {
 public:
  void OnBatch(const server::BatchReport& /*batch*/) override {
    if (!closed.exchange(false)) return;
    reached.release();
    opened.acquire();
  }

  std::atomic<bool> closed = false;
  std::binary_semaphore reached{0};
  std::binary_semaphore opened{0};
};

absl::StatusOr<std::unique_ptr<server::Request>> Fill(server::Engine& engine,
                                                      const HostRequest& request,
                                                      const ByName<server::CacheRef>& weights) {
  ABSL_ASSIGN_OR_RETURN(
      const server::SharedPlan plan,
      engine.PlanFor(request.op, SpecsOf(request.inputs), request.attributes, {}));
  ABSL_ASSIGN_OR_RETURN(auto admitted, engine.Admit({plan, weights}));
  for (const auto& [name, tensor] : request.inputs) {
    ABSL_ASSIGN_OR_RETURN(const auto target, admitted->Receive(name, tensor.spec().bytes()));
    std::ranges::copy(tensor.bytes(), target.begin());
  }
  return admitted;
}

// Upload, compute and download, for each request but the first, which only holds the lane.
absl::StatusOr<double> DeviceMicroseconds(server::Engine& engine, Gate& gate,
                                          const std::vector<HostRequest>& requests) {
  ByName<server::CacheRef> weights;
  for (const char* name : {"weight", "bias"}) {
    weights[name] = {Sha256(requests.front().inputs.at(name).bytes()), /*bytes_follow=*/true};
  }
  std::vector<std::unique_ptr<server::Request>> filled;
  for (const HostRequest& request : requests) {
    ABSL_ASSIGN_OR_RETURN(filled.emplace_back(), Fill(engine, request, weights));
  }
  absl::Status status;
  absl::Duration total;
  std::latch done(kRequests);
  const auto count = [&](const absl::StatusOr<server::Reply>& reply) {
    status.Update(reply.status());
    if (reply.ok()) {
      const server::Timing& timing = reply->timing;
      total += (timing.upload + timing.compute + timing.download) / timing.batch_size;
    }
    done.count_down();
  };
  gate.closed = true;
  const auto unless_failed = [&](const absl::StatusOr<server::Reply>& reply) {
    status.Update(reply.status());
    if (gate.closed) gate.OnBatch({});
  };
  ABSL_RETURN_IF_ERROR(engine.Submit(std::move(filled.front()), {}, unless_failed).status());
  gate.reached.acquire();
  for (auto& request : std::span(filled).subspan(1)) {
    if (const auto ticket = engine.Submit(std::move(request), {}, count); !ticket.ok()) {
      count(ticket.status());
    }
  }
  gate.opened.release();
  done.wait();
  ABSL_RETURN_IF_ERROR(status);
  return absl::ToDoubleMicroseconds(total) / kRequests;
}

}  // namespace

absl::Status MeasureBatching(const Setup& setup) {
  server::Convolutions layer(setup.on_gpu() ? DType::kFloat16 : DType::kFloat32, /*channels=*/64);
  std::vector<HostRequest> requests = {layer.Next()};
  for (int index = 0; index < kRequests; ++index) {
    requests.push_back(layer.Next(5 + index / 8, 3 + 2 * (index % 8)));
  }
  ABSL_ASSIGN_OR_RETURN(const auto device, OpenDevice(setup.device));
  Gate gate;
  ABSL_ASSIGN_OR_RETURN(const auto on, server::Engine::Create(*device, gate, {.lanes = 1}));
  ABSL_ASSIGN_OR_RETURN(
      const auto off,
      server::Engine::Create(*device, gate, {.batch = {.max_requests = 1}, .lanes = 1}));
  return Compare(
      {"64 small convolutions, device time each", "µs", "batching off", 1.0 / 3,
       /*lower_is_better=*/true},
      5 * setup.rounds, [&] { return DeviceMicroseconds(*on, gate, requests); },
      [&] { return DeviceMicroseconds(*off, gate, requests); });
}

}  // namespace deformd::bench

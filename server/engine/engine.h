#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <thread>
#include <unordered_map>
#include <vector>

#include "server/batching/batch_queue.h"
#include "server/engine/admission.h"
#include "server/engine/lane.h"

namespace deformd::server {

struct EngineOptions {
  BatchLimits batch = {};
  int64_t cache_bytes = 0;  // 0 for an eighth of the smaller pool.
  int lanes = 0;            // Batches in flight; 0 for one on a CPU and three on a GPU.
};

struct EngineStats {
  int64_t queued_requests;
  int64_t admitted_bytes;
  CacheStats tensors;
  CacheStats packed;
};

struct Urgency {
  Priority priority = Priority::kNormal;
  absl::Time deadline = absl::InfiniteFuture();
};

// Runs requests on one device, for any number of front ends. A request is planned, admitted,
// filled by its front end and submitted. Thread-safe.
class Engine {
 public:
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Device& device, Observer& observer,
                                                        const EngineOptions& options = {});

  // Finishes what is queued, then waits until every request and reply has been let go.
  ~Engine();

  absl::StatusOr<Plan> PlanFor(std::string_view op, const ByName<TensorSpec>& inputs,
                               const ByName<AttributeValue>& attributes,
                               std::span<const std::string> outputs) const;

  // See Admission::Admit.
  absl::StatusOr<std::unique_ptr<Request>> Admit(Plan plan, const ByName<CacheRef>& refs) {
    return admission_.Admit(std::move(plan), refs);
  }

  // Queues a filled request. If that succeeds, `on_reply` is called once, from an engine thread
  // that it should not block, or from Cancel.
  absl::StatusOr<Ticket> Submit(std::unique_ptr<Request> request, Urgency urgency,
                                OnReply on_reply);

  // Ends a request with `reason` if it is still queued.
  void Cancel(Ticket ticket, const absl::Status& reason);

  const Device& device() const { return device_; }
  Observer& observer() const { return observer_; }
  const MemoryLimits& limits() const { return limits_; }
  EngineStats stats() const;

 private:
  struct Job {
    // Frees the request first, so that a client that hears of its end finds the room.
    void Finish(absl::StatusOr<Reply> reply);

    std::unique_ptr<Request> request;
    OnReply on_reply;
    absl::Time queued_at;
  };

  Engine(Device& device, Observer& observer, const MemoryLimits& limits, BatchLimits batch,
         std::unique_ptr<Stream> weights_stream);

  void Serve(Lane lane);
  std::vector<Job> TakeJobs(const std::vector<Ticket>& tickets);
  void RunBatch(Lane& lane, std::span<Job> batch);
  // Finishes all of the jobs, or fails and finishes none.
  absl::Status RunTogether(Lane& lane, std::span<Job> jobs);
  absl::StatusOr<Lane::Outcome> RunOnDevice(Lane& lane, std::span<const Request* const> batch);

  Device& device_;
  Observer& observer_;
  const MemoryLimits limits_;
  Admission admission_;
  PackedWeights weights_;

  mutable std::mutex mutex_;  // Guards the queue, its jobs and `stopping_`.
  std::condition_variable wake_;
  BatchQueue queue_;
  std::unordered_map<Ticket, Job> jobs_;
  bool stopping_ = false;

  // Batches share the device, except one that needs all of its memory. That one holds the
  // turnstile while it waits, so that later batches cannot starve it.
  std::shared_mutex device_access_;
  std::mutex turnstile_;

  std::vector<std::jthread> threads_;  // One for each lane. Last, so that they end first.
};

}  // namespace deformd::server

#include "kernels/runtime/replays.h"

#include <memory>
#include <mutex>

#include <absl/base/no_destructor.h>
#include <absl/container/flat_hash_map.h>
#include <absl/time/clock.h>

#include "kernels/core/error.h"
#include "kernels/runtime/cuda_stream.h"

namespace deformd {
namespace {

using Graph = CudaHandle<cudaGraph_t, cudaGraphDestroy>;
using Executable = CudaHandle<cudaGraphExec_t, cudaGraphExecDestroy>;
using Replay = std::shared_ptr<const Executable>;

// Making a graph costs about as much as this many replays save.
constexpr int kRunsBeforeCapture = 6;
constexpr size_t kFewestNodes = 3;

constexpr size_t kMaxKeys = 4096;
constexpr size_t kMaxGraphs = 256;
// A graph makes way only when it has been unused for this long, so too many keys cannot thrash.
constexpr absl::Duration kStaleAfter = absl::Seconds(10);

class Library {
 public:
  struct Advice {
    Replay replay = nullptr;
    bool capture = false;
  };

  Advice Look(const ReplayKey& key) {
    const std::scoped_lock lock(mutex_);
    const absl::Time now = absl::Now();
    if (const auto kept = graphs_.find(key); kept != graphs_.end()) {
      kept->second.used = now;
      return {kept->second.replay};
    }
    if (runs_.size() >= kMaxKeys) runs_.clear();
    if (++runs_[key] <= kRunsBeforeCapture) return {};
    runs_.erase(key);
    absl::erase_if(graphs_, [&](const auto& kept) { return now - kept.second.used > kStaleAfter; });
    return {.capture = graphs_.size() < kMaxGraphs};
  }

  void Keep(const ReplayKey& key, Replay replay) {
    const std::scoped_lock lock(mutex_);
    graphs_[key] = {std::move(replay), absl::Now()};
  }

 private:
  struct Kept {
    Replay replay;  // Null for work that is better run as it is.
    absl::Time used;
  };

  std::mutex mutex_;
  absl::flat_hash_map<ReplayKey, int> runs_;
  absl::flat_hash_map<ReplayKey, Kept> graphs_;
};

absl::Status Check(cudaError_t error) { return CudaStatus(error, "making a graph"); }

// On a stream of its own, since the caller's may be the default one, which cannot be captured.
absl::StatusOr<Replay> Capture(absl::FunctionRef<absl::Status(Stream&)> work) {
  int ordinal = 0;
  ABSL_RETURN_IF_ERROR(Check(cudaGetDevice(&ordinal)));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, CudaStream::Create(ordinal));
  cudaStream_t handle = CudaStream::Activate(*stream);
  ABSL_RETURN_IF_ERROR(Check(cudaStreamBeginCapture(handle, cudaStreamCaptureModeRelaxed)));
  absl::Status status = work(*stream);
  Graph graph;
  status.Update(Check(cudaStreamEndCapture(handle, graph.receive())));
  ABSL_RETURN_IF_ERROR(status);
  size_t nodes = 0;
  ABSL_RETURN_IF_ERROR(Check(cudaGraphGetNodes(graph.get(), nullptr, &nodes)));
  if (nodes < kFewestNodes) return nullptr;
  auto executable = std::make_shared<Executable>();
  ABSL_RETURN_IF_ERROR(Check(cudaGraphInstantiate(executable->receive(), graph.get(),
                                                  cudaGraphInstantiateFlagUseNodePriority)));
  return executable;
}

}  // namespace

absl::Status RunOrReplay(const ReplayKey& key, Stream& stream,
                         absl::FunctionRef<absl::Status(Stream&)> work) {
  // Never destroyed, since CUDA may shut down first.
  static absl::NoDestructor<Library> library;
  cudaStream_t handle = CudaStream::Activate(stream);
  cudaStreamCaptureStatus capturing = cudaStreamCaptureStatusNone;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaStreamIsCapturing(handle, &capturing), "querying a stream"));
  if (capturing != cudaStreamCaptureStatusNone) return work(stream);
  auto [replay, capture] = library->Look(key);
  if (capture) {
    // Without memory for a graph the work can still run, and any other failure will recur.
    replay = Capture(work).value_or(nullptr);
    library->Keep(key, replay);
  }
  if (replay == nullptr) return work(stream);
  return CudaStatus(cudaGraphLaunch(replay->get(), handle), "launching a graph");
}

}  // namespace deformd

#include "kernels/ops/steps.h"

namespace deformd {
namespace {

class StepKernel final : public Kernel {
 public:
  StepKernel(std::string key, std::function<void(Batch, Steps&)> add_steps)
      : key_(std::move(key)), add_steps_(std::move(add_steps)) {}

  std::string key() const override { return key_; }

  absl::StatusOr<std::unique_ptr<Launch>> Prepare(Batch batch) const override {
    auto steps = std::make_unique<Steps>();
    add_steps_(batch, *steps);
    return steps;
  }

 private:
  std::string key_;
  std::function<void(Batch, Steps&)> add_steps_;
};

}  // namespace

void Steps::AddForItem(size_t item, int64_t scratch_bytes,
                       std::function<void(const Item&, std::byte*)> run) {
  Add(scratch_bytes, [item, run = std::move(run)](const LaunchMemory& memory, Stream& /*stream*/) {
    run(memory.items[item], memory.scratch);
    return absl::OkStatus();
  });
}

void Steps::AddForEach(Batch batch, const std::function<void(const Item&)>& run) {
  for (size_t index = 0; index < batch.size(); ++index) {
    AddForItem(index, 0, [run](const Item& item, std::byte* /*scratch*/) { run(item); });
  }
}

void Steps::AddForRuns(Batch batch, size_t capacity,
                       const std::function<absl::Status(std::span<const Item>, Stream&)>& run) {
  for (size_t first = 0; first < batch.size(); first += capacity) {
    const size_t count = std::min(capacity, batch.size() - first);
    Add(0, [=](const LaunchMemory& memory, Stream& stream) {
      return run(memory.items.subspan(first, count), stream);
    });
  }
}

std::unique_ptr<Kernel> MakeStepKernel(std::string key,
                                       std::function<void(Batch, Steps&)> add_steps) {
  return std::make_unique<StepKernel>(std::move(key), std::move(add_steps));
}

}  // namespace deformd

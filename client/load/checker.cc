#include "client/load/checker.h"

#include "client/load/argmax.h"
#include "kernels/core/error.h"
#include "kernels/core/tolerance.h"
#include "kernels/ops/plan.h"

namespace deformd::load {
namespace {

constexpr int64_t kMaxWaitingBytes = int64_t{256} << 20;
constexpr size_t kMaxWaitingSamples = 4096;

absl::Status CompareOutput(const HostRequest& request, std::string_view name, const HostTensor& got,
                           const HostTensor& want) {
  if (got == want) return absl::OkStatus();
  if (got.spec() != want.spec()) {
    return absl::DataLossError(absl::StrCat("is ", got.spec(), ", expected ", want.spec()));
  }
  if (name == "argmax") return CompareArgmax(request, got, want);
  if (!IsFloating(want.dtype())) return absl::DataLossError("its integers differ");
  return CompareValues(got.ToDoubles(), want.ToDoubles(), ToleranceOf(want.dtype(), request))
      .status();
}

absl::Status RunPlan(const Plan& plan, const Item& item, Device& cpu) {
  ABSL_ASSIGN_OR_RETURN(const auto stream, cpu.CreateStream());
  ABSL_ASSIGN_OR_RETURN(const auto launch, plan.kernel->Prepare({&item.problem, 1}));
  ABSL_ASSIGN_OR_RETURN(const Buffer packed, cpu.Allocate(plan.kernel->packed_bytes(), *stream));
  ABSL_ASSIGN_OR_RETURN(const Buffer scratch, cpu.Allocate(launch->scratch_bytes(), *stream));
  ABSL_RETURN_IF_ERROR(plan.kernel->Pack(item, packed.data(), *stream));
  ABSL_RETURN_IF_ERROR(RunAllSlices(*launch, {{&item, 1}, packed.data(), scratch.data()}, *stream));
  ABSL_RETURN_IF_ERROR(stream->Synchronize());
  return plan.FaultStatus(*item.fault);
}

absl::StatusOr<Plan> PlanOn(const Device& cpu, const HostRequest& request) {
  return MakePlan(request.op, SpecsOf(request.inputs), request.attributes, request.outputs,
                  cpu.info());
}

}  // namespace

absl::StatusOr<ByName<TensorSpec>> OutputSpecsOf(const HostRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const auto cpu, OpenDevice("cpu"));
  ABSL_ASSIGN_OR_RETURN(const Plan plan, PlanOn(*cpu, request));
  ByName<TensorSpec> specs;
  for (size_t index = 0; index < plan.problem.outputs.size(); ++index) {
    const std::optional<TensorSpec>& spec = plan.problem.outputs[index];
    if (spec) specs.emplace(plan.op->schema.outputs[index].name, *spec);
  }
  return specs;
}

absl::StatusOr<ByName<HostTensor>> RunOnCpu(const HostRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const auto cpu, OpenDevice("cpu"));
  ABSL_ASSIGN_OR_RETURN(const Plan plan, PlanOn(*cpu, request));
  const auto data_of = [](auto& tensor) {
    return tensor.bytes().empty() ? nullptr : tensor.bytes().data();
  };
  uint64_t fault = 0;
  Item item{.problem = &plan.problem, .fault = &fault};
  for (const TensorSchema& input : plan.op->schema.inputs) {
    const auto given = request.inputs.find(input.name);
    item.inputs.push_back(given == request.inputs.end() ? nullptr : data_of(given->second));
  }
  ByName<HostTensor> outputs;
  for (const std::optional<TensorSpec>& spec : plan.problem.outputs) {
    const std::string_view name = plan.op->schema.outputs[item.outputs.size()].name;
    item.outputs.push_back(spec ? data_of(outputs.emplace(name, *spec).first->second) : nullptr);
  }
  ABSL_RETURN_IF_ERROR(RunPlan(plan, item, *cpu));
  return outputs;
}

absl::Status CompareOutputs(const Variant& variant, const ByName<HostTensor>& got) {
  for (const auto& [name, want] : variant.expected) {
    const auto found = got.find(name);
    ABSL_RETURN_IF_ERROR(WithContext(
        "output " + Quote(name), found == got.end()
                                     ? absl::DataLossError("is missing")
                                     : CompareOutput(variant.plain, name, found->second, want)));
  }
  return absl::OkStatus();
}

Checker::Checker() : thread_([this](const std::stop_token& stop) { Work(stop); }) {}

void Checker::Offer(Sample sample) {
  const std::scoped_lock lock(mutex_);
  if (waiting_bytes_ >= kMaxWaitingBytes || waiting_.size() >= kMaxWaitingSamples) return;
  waiting_bytes_ += BytesOf(sample.outputs);
  waiting_.push_back(std::move(sample));
  changed_.notify_all();
}

Checks Checker::Collect() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return waiting_.empty(); });
  return std::exchange(checks_, {});
}

void Checker::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    const Sample& sample = waiting_.front();
    lock.unlock();
    const absl::Status verdict = Check(sample);
    lock.lock();
    ++checks_.checked;
    if (!verdict.ok()) {
      checks_.wrong.Add(
          absl::StrCat(Quote(sample.job->name), " from ", sample.server, ": ", verdict.message()));
    }
    waiting_bytes_ -= BytesOf(sample.outputs);
    waiting_.pop_front();
    changed_.notify_all();
  }
}

absl::Status Checker::Check(const Sample& sample) {
  ByName<HostTensor>& accepted = accepted_[{sample.variant, sample.server}];
  if (accepted.empty() || accepted != sample.outputs) {
    ABSL_RETURN_IF_ERROR(CompareOutputs(*sample.variant, sample.outputs));
    accepted = sample.outputs;
  }
  return absl::OkStatus();
}

}  // namespace deformd::load

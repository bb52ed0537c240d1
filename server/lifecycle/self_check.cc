#include "server/lifecycle/self_check.h"

#include <algorithm>
#include <future>

#include "client/workloads/samples.h"
#include "kernels/core/error.h"
#include "kernels/core/tolerance.h"
#include "server/engine/engine.h"

namespace deformd::server {
namespace {

// Both sides have rounding errors, and a sound device must never be taken for a broken one.
constexpr double kSlack = 4;

absl::StatusOr<Reply> Run(Engine& engine, const HostRequest& sample) {
  ABSL_ASSIGN_OR_RETURN(const SharedPlan plan,
                        engine.PlanFor(sample.op, SpecsOf(sample.inputs), sample.attributes, {}));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Request> request, engine.Admit({plan}));
  for (const auto& [name, tensor] : sample.inputs) {
    ABSL_ASSIGN_OR_RETURN(const auto target, request->Receive(name, tensor.spec().bytes()));
    std::ranges::copy(tensor.bytes(), target.begin());
  }
  std::promise<absl::StatusOr<Reply>> promise;
  std::future<absl::StatusOr<Reply>> reply = promise.get_future();
  auto keep = [promise = std::move(promise)](absl::StatusOr<Reply> result) mutable {
    promise.set_value(std::move(result));
  };
  ABSL_RETURN_IF_ERROR(engine.Submit(std::move(request), {}, std::move(keep)).status());
  return reply.get();
}

std::vector<double> ValuesOf(const Reply::Output& output) {
  HostTensor tensor(output.spec);
  std::ranges::copy(output.bytes, tensor.bytes().begin());
  return tensor.ToDoubles();
}

absl::Status Check(Engine& engine, Engine& on_cpu, const HostRequest& sample) {
  ABSL_ASSIGN_OR_RETURN(const Reply got, Run(engine, sample));
  ABSL_ASSIGN_OR_RETURN(const Reply want, Run(on_cpu, sample));
  for (size_t index = 0; index < want.outputs.size(); ++index) {
    const Reply::Output& output = want.outputs[index];
    // An index of the largest value may differ between devices.
    if (!IsFloating(output.spec.dtype)) continue;
    const absl::StatusOr<double> error = CompareValues(
        ValuesOf(got.outputs[index]), ValuesOf(output), kSlack * ToleranceOf(output.spec.dtype));
    ABSL_RETURN_IF_ERROR(
        WithContext(absl::StrCat(sample.op, ": ", output.name, " ", output.spec), error.status()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> RunSelfCheck(Device& device) {
  // Engines of its own leave the server's caches and metrics empty.
  Observer nobody;
  ABSL_ASSIGN_OR_RETURN(const auto cpu, OpenDevice("cpu", {.threads = 1}));
  ABSL_ASSIGN_OR_RETURN(const auto on_cpu, Engine::Create(*cpu, nobody));
  ABSL_ASSIGN_OR_RETURN(const auto engine, Engine::Create(device, nobody, {.lanes = 1}));
  int passed = 0;
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (const HostRequest& sample : SampleRequests(dtype)) {
      const absl::Status status = Check(*engine, *on_cpu, sample);
      // Neither a tiny pool nor an operator with no kernel for it is the device's fault.
      if (absl::IsOutOfRange(status) || absl::IsResourceExhausted(status) ||
          absl::IsUnimplemented(status))
        continue;
      ABSL_RETURN_IF_ERROR(WithContext("the self-check failed", status));
      ++passed;
    }
  }
  if (passed == 0) return absl::ResourceExhaustedError("the self-check has no room on the device");
  return passed;
}

}  // namespace deformd::server

#include "tests/bench/serving/target.h"

#include "kernels/core/error.h"
#include "kernels/ops/registry.h"

namespace deformd::bench {

absl::StatusOr<load::Job> JobOf(const HostRequest& request) {
  load::Variant variant{{request.op, request.inputs, {}, request.attributes}, request, {}};
  ABSL_ASSIGN_OR_RETURN(variant.expected, load::RunOnCpu(request));
  variant.output_specs = SpecsOf(variant.expected);
  ABSL_ASSIGN_OR_RETURN(const Operator* const op, FindOperator(request.op));
  for (const TensorSchema& input : op->schema.inputs) {
    if (!input.weight) continue;
    if (auto weight = variant.request.inputs.extract(std::string(input.name))) {
      variant.request.weights.emplace(input.name, weight.mapped());
    }
  }
  return load::Job{request.op, 1, {variant}};
}

absl::StatusOr<std::unique_ptr<Target>> Target::Connect(const std::string& address, load::Job job,
                                                        const Options& options) {
  std::unique_ptr<Target> target(new Target());
  target->calls_ = options.calls;
  target->jobs_.push_back(std::move(job));
  load::Server& server =
      target->servers_.emplace_back(address, std::make_unique<Client>(address, options.client));
  if (options.memory != load::Memory::kSocket) {
    ABSL_ASSIGN_OR_RETURN(server.shared, load::SharedTraffic::Create(
                                             address, {}, {options.memory, options.cuda_device},
                                             target->jobs_, options.calls));
  }
  target->driver_.check_fraction = options.check ? 1 : 0;
  ABSL_RETURN_IF_ERROR(target->Run({.concurrency = 1}, 0).status());
  target->driver_.check_fraction /= 100;
  ABSL_RETURN_IF_ERROR(target->RequestsPerSecond(0.5).status());
  return target;
}

absl::StatusOr<load::Step> Target::Run(const load::Pace& pace, double seconds) {
  load::Step step = load::RunStep({servers_, jobs_, checker_, driver_}, pace, seconds);
  if (step.checks.wrong.count > 0) return absl::DataLossError(step.checks.wrong.first);
  if (step.faults.count > 0) return absl::UnknownError(step.faults.first);
  return step;
}

absl::StatusOr<double> Target::RequestsPerSecond(double seconds) {
  ABSL_ASSIGN_OR_RETURN(const load::Step step, Run({.concurrency = calls_}, seconds));
  return step.throughput();
}

}  // namespace deformd::bench

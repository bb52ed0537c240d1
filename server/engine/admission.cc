#include "server/engine/admission.h"

#include <algorithm>

#include <absl/time/clock.h>

#include "kernels/core/error.h"
#include "kernels/ops/buffer_layout.h"
#include "kernels/runtime/host_pool.h"

namespace deformd::server {
namespace {

constexpr int64_t kMaxKernels = 256;

// A request's bookkeeping, so that the budget also bounds the number of tiny ones.
constexpr int64_t kRequestOverhead = 8 << 10;

std::string_view AsKey(const Digest& digest) {
  return {reinterpret_cast<const char*>(digest.data()), digest.size()};
}

int64_t HostBytes(const std::optional<TensorSpec>& spec, const RegionRef& place) {
  return spec && !place.on_device() ? spec->bytes() : 0;
}

// Where a request's tensors go in its two blocks.
struct HostLayout {
  struct Slot {
    std::span<std::byte> In(const Buffer& block) const {
      if (bytes == 0) return {};
      return {region.In(block.data()), static_cast<size_t>(bytes)};
    }

    Region<> region;
    int64_t bytes;
  };

  HostLayout(const Problem& problem, const Placement& placement,
             std::span<const Request::Input> given) {
    for (size_t index = 0; index < given.size(); ++index) {
      const int64_t bytes = HostBytes(problem.inputs[index], placement.inputs[index]);
      inputs.push_back({input_block.Add(given[index].digest ? 0 : bytes), bytes});
      if (given[index].digest && !given[index].verified) {
        cacheable_bytes += HostPool::BlockSize(bytes);
      }
    }
    for (size_t index = 0; index < problem.outputs.size(); ++index) {
      const int64_t bytes = HostBytes(problem.outputs[index], placement.outputs[index]);
      outputs.push_back({output_block.Add(bytes), bytes});
    }
  }

  BufferLayout input_block;
  BufferLayout output_block;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  int64_t cacheable_bytes = 0;
};

// The server hashes what it caches, so the bytes of such an input must reach the host.
absl::Status CheckCacheable(const ByName<CacheRef>& refs, const RegionRefs& regions) {
  for (const auto& [name, place] : regions.inputs) {
    const auto ref = refs.find(name);
    if (ref != refs.end() && (place.on_device() || !ref->second.bytes_follow)) {
      return InvalidArgument("input ", Quote(name),
                             " has a digest, expected its bytes in a message or a system region");
    }
  }
  return absl::OkStatus();
}

void UseCacheable(std::shared_ptr<const Buffer> buffer, Request::Input& input) {
  input.bytes = {buffer->data(), static_cast<size_t>(buffer->size())};
  input.cacheable = std::move(buffer);
}

std::string BatchKey(const Request& request) {
  std::string key = request.plan.key;
  for (size_t index = 0; index < request.inputs.size(); ++index) {
    const std::optional<TensorSpec>& spec = request.plan.problem.inputs[index];
    if (!spec || !request.schema().inputs[index].weight) continue;
    const std::optional<Digest>& digest = request.inputs[index].digest;
    if (!digest) return "";
    // A digest covers only bytes, which may also come with another type or shape.
    absl::StrAppend(&key, "|", index, *spec, AsKey(*digest));
  }
  return key;
}

// The elements of the forward pass's outputs, times what each costs: by default a multiply-add for
// every element in one row of the largest weight.
double WorkOf(const Plan& plan) {
  int64_t elements = 0;
  for (const std::optional<TensorSpec>& spec : plan.problem.outputs) {
    elements += spec ? spec->elements() : 0;
  }
  int64_t row = 1;
  for (size_t index = 0; index < plan.problem.inputs.size(); ++index) {
    const std::optional<TensorSpec>& spec = plan.problem.inputs[index];
    const TensorSchema& input = plan.op->schema.inputs[index];
    if (!spec) continue;
    if (input.name == "grad_output") elements = spec->elements();
    if (input.weight && spec->elements() > 1) {
      row = std::max(row, spec->elements() / spec->shape.front());
    }
  }
  const auto samples = plan.op->samples_per_output;
  constexpr double kCorners = 4;
  return static_cast<double>(elements) *
         (samples == nullptr ? static_cast<double>(row) : kCorners * samples(plan.problem));
}

}  // namespace

Admission::Admission(Device& device, const MemoryLimits& limits, double max_work)
    : device_(device),
      max_request_bytes_(limits.request_bytes),
      max_work_(max_work),
      tensors_(limits.cache_bytes),
      kernels_(kMaxKernels),
      budget_(limits.budget_bytes) {}

absl::StatusOr<std::unique_ptr<Request>> Admission::Admit(Plan plan, const ByName<CacheRef>& refs,
                                                          const RegionRefs& regions) {
  absl::StatusOr<Placement> placement = Placement::Create(plan, regions);
  for (const absl::Status& check :
       {CheckLimits(plan), placement.status(), CheckCacheable(refs, regions)}) {
    ABSL_RETURN_IF_ERROR(WithContext(plan.op->schema.name, check));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Request::Input> inputs, FindInputs(plan, refs));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Request> request,
                        Allocate(std::move(plan), *std::move(placement), std::move(inputs)));
  request->work = WorkOf(request->plan);
  request->kernel = kernels_.Insert(request->plan.key, std::move(request->plan.kernel), 1);
  return request;
}

absl::Status Admission::CheckLimits(const Plan& plan) const {
  const int64_t bytes = TotalBytes(plan.problem.inputs) + TotalBytes(plan.problem.outputs);
  if (bytes > max_request_bytes_) {
    return absl::OutOfRangeError(absl::StrCat("the inputs and outputs hold ", bytes,
                                              " bytes, expected at most ", max_request_bytes_,
                                              " on this server"));
  }
  if (const double work = WorkOf(plan); work > max_work_) {
    return absl::OutOfRangeError(absl::StrCat("the request takes ", work,
                                              " multiply-adds, expected at most ", max_work_,
                                              " on this server"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Request::Input>> Admission::FindInputs(const Plan& plan,
                                                                  const ByName<CacheRef>& refs) {
  const OpSchema& schema = plan.op->schema;
  std::vector<Request::Input> inputs(schema.inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const std::optional<TensorSpec>& spec = plan.problem.inputs[index];
    const auto found = refs.find(schema.inputs[index].name);
    if (!spec || found == refs.end()) continue;
    const auto& [name, ref] = *found;
    Request::Input& input = inputs[index];
    input.digest = ref.digest;
    if (ref.bytes_follow || spec->bytes() == 0) continue;

    std::shared_ptr<const Buffer> cached = tensors_.Find(AsKey(ref.digest));
    if (cached == nullptr) {
      return absl::FailedPreconditionError(
          absl::StrCat(schema.name, ": input '", name,
                       "' is not cached; send the request again with its bytes"));
    }
    if (cached->size() != spec->bytes()) {
      return InvalidArgument(schema.name, ": input '", name, "' has the digest of ", cached->size(),
                             " bytes, expected ", spec->bytes(), " for ", *spec);
    }
    input.received = cached->size();
    input.verified = true;
    UseCacheable(std::move(cached), input);
  }
  return inputs;
}

absl::StatusOr<std::unique_ptr<Request>> Admission::Allocate(Plan plan, Placement placement,
                                                             std::vector<Request::Input> inputs) {
  const HostLayout layout(plan.problem, placement, inputs);
  const int64_t input_bytes =
      HostPool::BlockSize(layout.input_block.bytes()) + layout.cacheable_bytes;
  const int64_t output_bytes = HostPool::BlockSize(layout.output_block.bytes());
  ABSL_ASSIGN_OR_RETURN(
      Budget::Share share,
      budget_.Reserve(kRequestOverhead + input_bytes + output_bytes, absl::Now()));
  auto request = std::make_unique<Request>(Request{.share = std::move(share),
                                                   .plan = std::move(plan),
                                                   .placement = std::move(placement),
                                                   .inputs = std::move(inputs)});
  request->output_block = std::make_shared<Request::OutputBlock>(
      Request::OutputBlock{request->share.Split(output_bytes)});

  ABSL_ASSIGN_OR_RETURN(request->input_block, device_.AllocateHost(layout.input_block.bytes()));
  for (size_t index = 0; index < layout.inputs.size(); ++index) {
    Request::Input& input = request->inputs[index];
    if (!input.digest) {
      input.bytes = layout.inputs[index].In(request->input_block);
    } else if (!input.verified) {
      ABSL_ASSIGN_OR_RETURN(Buffer buffer, device_.AllocateHost(layout.inputs[index].bytes));
      UseCacheable(std::make_shared<const Buffer>(std::move(buffer)), input);
    }
    if (request->placement.inputs[index].region) input.received = std::ssize(input.bytes);
  }
  Buffer& outputs = request->output_block->buffer;
  ABSL_ASSIGN_OR_RETURN(outputs, device_.AllocateHost(layout.output_block.bytes()));
  for (const HostLayout::Slot& slot : layout.outputs) request->outputs.push_back(slot.In(outputs));
  return request;
}

absl::Status Admission::Seal(Request& request) {
  ABSL_RETURN_IF_ERROR(request.CheckComplete());
  ABSL_RETURN_IF_ERROR(request.ReadRegions());
  for (size_t index = 0; index < request.inputs.size(); ++index) {
    Request::Input& input = request.inputs[index];
    if (!input.digest || input.verified) continue;
    if (const Digest actual = Sha256(input.bytes); actual != *input.digest) {
      return InvalidArgument(request.schema().name, ": input '",
                             request.schema().inputs[index].name, "' has the SHA-256 digest ",
                             absl::BytesToHexString(AsKey(actual)), ", expected ",
                             absl::BytesToHexString(AsKey(*input.digest)));
    }
    input.verified = true;
    const int64_t cost = CacheCost(std::ssize(input.bytes));
    UseCacheable(tensors_.Insert(AsKey(*input.digest), input.cacheable, cost), input);
  }
  request.batch_key = BatchKey(request);
  return absl::OkStatus();
}

}  // namespace deformd::server

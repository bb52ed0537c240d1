#include "tests/support/device_batch.h"

#include "kernels/core/error.h"

namespace deformd {
namespace {

// All ones is a NaN in every floating type.
constexpr uint8_t kPoison = 0xff;

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceBatch>> DeviceBatch::Create(
    Device& device, std::span<const HostRequest> requests, const BatchOptions& options) {
  std::unique_ptr<DeviceBatch> batch(new DeviceBatch(device, options.misalign));
  ABSL_ASSIGN_OR_RETURN(batch->stream_, device.CreateStream());
  batch->plans_.reserve(requests.size());
  for (const HostRequest& request : requests) {
    ABSL_ASSIGN_OR_RETURN(Plan plan,
                          MakePlan(request.op, SpecsOf(request.inputs), request.attributes,
                                   request.outputs, device.info(), options.plan));
    const Plan& added = batch->plans_.emplace_back(std::move(plan));
    if (added.key != batch->plan().key) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot batch ", added.key, " with ", batch->plan().key));
    }
    ABSL_ASSIGN_OR_RETURN(Item item, batch->Upload(request, added));
    batch->items_.push_back(std::move(item));
  }
  ABSL_RETURN_IF_ERROR(batch->Prepare());
  return batch;
}

absl::StatusOr<std::byte*> DeviceBatch::Allocate(int64_t bytes, uint8_t fill) {
  ABSL_ASSIGN_OR_RETURN(Buffer buffer, device_.Allocate(bytes, *stream_));
  ABSL_RETURN_IF_ERROR(stream_->Fill(buffer.data(), fill, bytes));
  return buffers_.emplace_back(std::move(buffer)).data();
}

absl::StatusOr<std::byte*> DeviceBatch::AllocateTensor(const TensorSpec& spec) {
  const int shift = misalign_ && spec.bytes() > 0 ? SizeOf(spec.dtype) : 0;
  ABSL_ASSIGN_OR_RETURN(std::byte* const data, Allocate(shift + spec.bytes(), kPoison));
  return data + shift;
}

absl::StatusOr<Item> DeviceBatch::Upload(const HostRequest& request, const Plan& plan) {
  Item item{.problem = &plan.problem};
  for (const TensorSchema& input : plan.op->schema.inputs) {
    std::byte* data = nullptr;
    if (const auto given = request.inputs.find(input.name); given != request.inputs.end()) {
      const HostTensor& tensor = given->second;
      ABSL_ASSIGN_OR_RETURN(data, AllocateTensor(tensor.spec()));
      ABSL_RETURN_IF_ERROR(stream_->Copy(data, tensor.bytes().data(), tensor.spec().bytes()));
    }
    item.inputs.push_back(data);
  }
  for (const std::optional<TensorSpec>& output : plan.problem.outputs) {
    ABSL_ASSIGN_OR_RETURN(std::byte* const data, output ? AllocateTensor(*output) : nullptr);
    item.outputs.push_back(data);
  }
  ABSL_ASSIGN_OR_RETURN(std::byte* const fault, Allocate(sizeof(uint64_t), 0));
  item.fault = reinterpret_cast<uint64_t*>(fault);
  return item;
}

absl::Status DeviceBatch::Prepare() {
  const Kernel& kernel = *plan().kernel;
  ABSL_ASSIGN_OR_RETURN(std::byte* const packed, Allocate(kernel.packed_bytes(), kPoison));
  ABSL_RETURN_IF_ERROR(kernel.Pack(items_.front(), packed, *stream_));

  std::vector<const Problem*> problems;
  problems.reserve(plans_.size());
  for (const Plan& plan : plans_) problems.push_back(&plan.problem);
  ABSL_ASSIGN_OR_RETURN(launch_, kernel.Prepare(problems));
  ABSL_ASSIGN_OR_RETURN(std::byte* const scratch, Allocate(launch_->scratch_bytes(), kPoison));
  memory_ = {items_, packed, scratch};
  return stream_->Synchronize();
}

absl::Status DeviceBatch::Enqueue() { return RunAllSlices(*launch_, memory_, *stream_); }

absl::StatusOr<ByName<HostTensor>> DeviceBatch::Download(int request) {
  const Plan& plan = plans_[request];
  const Item& item = items_[request];
  ByName<HostTensor> outputs;
  for (size_t index = 0; index < item.outputs.size(); ++index) {
    if (!plan.problem.outputs[index]) continue;
    HostTensor tensor(*plan.problem.outputs[index]);
    ABSL_RETURN_IF_ERROR(
        stream_->Copy(tensor.bytes().data(), item.outputs[index], tensor.spec().bytes()));
    outputs.emplace(plan.op->schema.outputs[index].name, std::move(tensor));
  }
  uint64_t fault = 0;
  ABSL_RETURN_IF_ERROR(stream_->Copy(&fault, item.fault, sizeof(fault)));
  ABSL_RETURN_IF_ERROR(stream_->Synchronize());
  ABSL_RETURN_IF_ERROR(plan.FaultStatus(fault));
  return outputs;
}

}  // namespace deformd

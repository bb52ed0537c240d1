#include "client/load/shared_traffic.h"

#include <algorithm>

#include "kernels/core/error.h"
#include "kernels/core/portable.h"

namespace deformd::load {
namespace {

// Kernels are fastest on tensors that start as a fresh allocation does.
int64_t RoomFor(const TensorSpec& spec) { return RoundUp(spec.bytes(), int64_t{256}); }

int64_t RoomFor(const ByName<TensorSpec>& specs) {
  int64_t bytes = 0;
  for (const auto& [name, spec] : specs) bytes += RoomFor(spec);
  return bytes;
}

// Gives the offset of each tensor in turn.
struct Cursor {
  int64_t Next(const TensorSpec& spec) { return std::exchange(offset, offset + RoomFor(spec)); }
  int64_t offset;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SharedTraffic>> SharedTraffic::Create(const std::string& address,
                                                                     const ClientOptions& client,
                                                                     const Options& options,
                                                                     const std::vector<Job>& jobs,
                                                                     int slots) {
  std::unique_ptr<SharedTraffic> traffic(new SharedTraffic());
  for (const Job& job : jobs) {
    for (const Variant& variant : job.variants) {
      traffic->input_starts_[&variant] = traffic->first_slot_;
      traffic->first_slot_ += RoomFor(SpecsOf(variant.request.inputs));
      traffic->slot_bytes_ = std::max(traffic->slot_bytes_, RoomFor(variant.output_specs));
    }
  }
  traffic->abandoned_.resize(slots);
  for (int slot = slots; slot > 0; --slot) traffic->free_slots_.push_back(slot - 1);
  const int64_t bytes = traffic->first_slot_ + slots * traffic->slot_bytes_;
  ABSL_RETURN_IF_ERROR(
      WithContext(absl::StrCat("sharing ", bytes, " bytes for ", slots, " calls in flight"),
                  traffic->Open(address, client, options, std::max<int64_t>(bytes, 1))));
  ABSL_RETURN_IF_ERROR(traffic->WriteInputs());
  return traffic;
}

absl::Status SharedTraffic::Open(const std::string& address, const ClientOptions& client,
                                 const Options& options, int64_t bytes) {
  if (options.memory == Memory::kCuda) {
    ABSL_ASSIGN_OR_RETURN(gpu_, CudaMemory::Allocate(bytes, options.cuda_device));
  }
  ABSL_ASSIGN_OR_RETURN(region_,
                        gpu_ ? SharedRegion::InCudaMemory(address, gpu_->data(), bytes, client)
                             : SharedRegion::InSystemMemory(address, bytes, client));
  return absl::OkStatus();
}

absl::Status SharedTraffic::WriteInputs() {
  for (const auto& [variant, start] : input_starts_) {
    Cursor cursor{start};
    for (const auto& [name, tensor] : variant->request.inputs) {
      const int64_t offset = cursor.Next(tensor.spec());
      if (gpu_) {
        ABSL_RETURN_IF_ERROR(gpu_->Write(offset, tensor.bytes()));
      } else {
        std::ranges::copy(tensor.bytes(), region_->data() + offset);
      }
    }
  }
  return absl::OkStatus();
}

int SharedTraffic::TakeSlot() {
  const std::scoped_lock lock(mutex_);
  const int slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void SharedTraffic::ReturnSlot(int slot, bool abandoned) {
  const std::scoped_lock lock(mutex_);
  if (abandoned) abandoned_[slot] = true;
  free_slots_.push_back(slot);
}

bool SharedTraffic::IsTrusted(int slot) const {
  const std::scoped_lock lock(mutex_);
  return !abandoned_[slot];
}

Request SharedTraffic::RequestFor(const Variant& variant, int slot) const {
  Request request = variant.request;
  Cursor cursor{input_starts_.at(&variant)};
  for (const auto& [name, tensor] : std::exchange(request.inputs, {})) {
    const TensorSpec& spec = tensor.spec();
    request.shared_inputs[name] = {spec, region_->Range(cursor.Next(spec), spec.bytes())};
  }
  cursor = {first_slot_ + slot * slot_bytes_};
  for (const auto& [name, spec] : variant.output_specs) {
    request.shared_outputs[name] = region_->Range(cursor.Next(spec), spec.bytes());
  }
  return request;
}

absl::StatusOr<ByName<HostTensor>> SharedTraffic::ReadOutputs(const ByName<TensorSpec>& specs,
                                                              int slot) const {
  ByName<HostTensor> outputs;
  Cursor cursor{first_slot_ + slot * slot_bytes_};
  for (const auto& [name, spec] : specs) {
    const std::span<std::byte> bytes = outputs.emplace(name, spec).first->second.bytes();
    const int64_t offset = cursor.Next(spec);
    if (gpu_) {
      ABSL_RETURN_IF_ERROR(gpu_->Read(offset, bytes));
    } else {
      std::copy_n(region_->data() + offset, bytes.size(), bytes.begin());
    }
  }
  return outputs;
}

}  // namespace deformd::load

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/core/attribute.h"
#include "kernels/core/tensor_spec.h"

namespace deformd {

// A tensor in host memory. Copies share the bytes.
class HostTensor {
 public:
  HostTensor() = default;

  // Allocates uninitialised elements.
  explicit HostTensor(TensorSpec spec);

  // Shares `data`, which holds spec.bytes() bytes.
  HostTensor(TensorSpec spec, std::shared_ptr<std::byte[]> data)
      : spec_(std::move(spec)), data_(std::move(data)) {}

  // Rounds `values`, one for each element, to the spec's type.
  static HostTensor FromDoubles(TensorSpec spec, std::span<const double> values);

  const TensorSpec& spec() const { return spec_; }
  DType dtype() const { return spec_.dtype; }
  const Shape& shape() const { return spec_.shape; }

  std::span<std::byte> bytes() { return {data_.get(), size()}; }
  std::span<const std::byte> bytes() const { return {data_.get(), size()}; }

  std::vector<double> ToDoubles() const;

  // The same spec and the same bits, so a NaN equals itself.
  bool operator==(const HostTensor& other) const;

 private:
  size_t size() const { return spec_.bytes(); }

  TensorSpec spec_{.shape = {0}};
  std::shared_ptr<std::byte[]> data_;
};

// An operator call with all of its inputs in host memory.
struct HostRequest {
  std::string op;
  ByName<HostTensor> inputs = {};
  ByName<AttributeValue> attributes = {};
  std::vector<std::string> outputs = {};  // The wanted ones; empty for all.
};

ByName<TensorSpec> SpecsOf(const ByName<HostTensor>& tensors);
int64_t BytesOf(const ByName<HostTensor>& tensors);

}  // namespace deformd

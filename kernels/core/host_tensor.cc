#include "kernels/core/host_tensor.h"

#include <algorithm>
#include <cstring>

#include "kernels/core/host_types.h"

namespace deformd {

HostTensor::HostTensor(TensorSpec spec)
    : spec_(std::move(spec)), data_(std::make_unique_for_overwrite<std::byte[]>(size())) {}

HostTensor HostTensor::FromDoubles(TensorSpec spec, std::span<const double> values) {
  HostTensor tensor(std::move(spec));
  VisitDType(tensor.dtype(), [&]<typename T>(std::type_identity<T>) {
    std::ranges::transform(values, reinterpret_cast<T*>(tensor.data_.get()),
                           [](double value) { return hwy::ConvertScalarTo<T>(value); });
  });
  return tensor;
}

std::vector<double> HostTensor::ToDoubles() const {
  std::vector<double> values(spec_.elements());
  VisitDType(dtype(), [&]<typename T>(std::type_identity<T>) {
    std::ranges::transform(std::span(reinterpret_cast<const T*>(data_.get()), values.size()),
                           values.begin(),
                           [](T element) { return hwy::ConvertScalarTo<double>(element); });
  });
  return values;
}

bool HostTensor::operator==(const HostTensor& other) const {
  return spec_ == other.spec_ &&
         (size() == 0 || std::memcmp(data_.get(), other.data_.get(), size()) == 0);
}

ByName<TensorSpec> SpecsOf(const ByName<HostTensor>& tensors) {
  ByName<TensorSpec> specs;
  for (const auto& [name, tensor] : tensors) specs.emplace(name, tensor.spec());
  return specs;
}

int64_t BytesOf(const ByName<HostTensor>& tensors) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.spec().bytes();
  return bytes;
}

}  // namespace deformd

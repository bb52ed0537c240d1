#include "client/workloads/random_tensors.h"

#include <algorithm>

#include <absl/random/gaussian_distribution.h>
#include <absl/random/uniform_real_distribution.h>

#include "kernels/core/host_types.h"

namespace deformd {
namespace {

template <typename Distribution>
HostTensor Draw(TensorSpec spec, Distribution distribution, std::mt19937_64& engine) {
  HostTensor tensor(std::move(spec));
  VisitDType(tensor.dtype(), [&]<typename T>(std::type_identity<T>) {
    std::generate_n(reinterpret_cast<T*>(tensor.bytes().data()), tensor.spec().elements(),
                    [&] { return hwy::ConvertScalarTo<T>(distribution(engine)); });
  });
  return tensor;
}

}  // namespace

HostTensor RandomTensors::Normal(TensorSpec spec, double sigma) {
  return Draw(std::move(spec), absl::gaussian_distribution<double>(0, sigma), engine_);
}

HostTensor RandomTensors::Uniform(TensorSpec spec, double low, double high) {
  return Draw(std::move(spec), absl::uniform_real_distribution<double>(low, high), engine_);
}

int64_t RandomTensors::Int(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(engine_);
}

double RandomTensors::Real(double low, double high) {
  return absl::uniform_real_distribution<double>(low, high)(engine_);
}

}  // namespace deformd

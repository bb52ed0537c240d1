#pragma once

#include <cstdint>
#include <random>

#include "kernels/core/host_tensor.h"

namespace deformd {

// A seeded source of test data.
class RandomTensors {
 public:
  explicit RandomTensors(uint64_t seed) : engine_(seed) {}

  HostTensor Normal(TensorSpec spec, double sigma = 1);
  HostTensor Uniform(TensorSpec spec, double low = 0, double high = 1);

  // Both ends are included.
  int64_t Int(int64_t low, int64_t high);
  double Real(double low, double high);
  bool Chance(double probability) { return Real(0, 1) < probability; }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Int(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace deformd

#include "tests/support/gradient_testing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/core/tolerance.h"

namespace deformd {

double Dot(const HostTensor& left, const HostTensor& right) {
  const std::vector<double> values = left.ToDoubles();
  const std::vector<double> others = right.ToDoubles();
  return std::inner_product(values.begin(), values.end(), others.begin(), 0.0);
}

HostTensor WithElement(const HostTensor& tensor, int64_t index, double value) {
  std::vector<double> values = tensor.ToDoubles();
  values.at(index) = value;
  return HostTensor::FromDoubles(tensor.spec(), values);
}

DType GradientTest::AnyDType() {
  return random_.Pick({DType::kFloat16, DType::kBFloat16, DType::kFloat32, WidestDType()});
}

DType GradientTest::WidestDType() {
  return GetParam().path == "blocked" ? DType::kFloat32 : DType::kFloat64;
}

void GradientTest::ExpectAdjoint(const HostRequest& forward, const HostRequest& backward) {
  SCOPED_TRACE(Describe(backward));
  ASSERT_OK_AND_ASSIGN(const auto outputs, Run(forward));
  ASSERT_OK_AND_ASSIGN(const auto gradients, Run(backward));
  const HostTensor& output = outputs.at("output");
  const HostTensor& gradient = backward.inputs.at("grad_output");
  const double scale = std::sqrt(Dot(output, output) * Dot(gradient, gradient));
  EXPECT_NEAR(Dot(output, gradient), Dot(forward.inputs.at("input"), gradients.at("grad_input")),
              ToleranceOf(output.dtype()) * scale);
}

void GradientTest::ExpectSameBitsInBatches(int count, const std::function<HostRequest()>& draw) {
  std::vector<HostRequest> requests(count);
  std::ranges::generate(requests, draw);
  size_t largest = 0;
  ASSERT_NO_FATAL_FAILURE(ExpectSameBitsAlone(requests, largest));
  EXPECT_GT(largest, 1);
}

}  // namespace deformd

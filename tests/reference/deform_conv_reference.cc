#include <cmath>

#include "tests/reference/definitions.h"

namespace deformd::reference {
namespace {

// A rank-4 tensor, indexed as (n, c, y, x) whichever its layout.
class Map {
 public:
  Map(HostTensor tensor, bool channels_last) : tensor_(std::move(tensor)), last_(channels_last) {}

  int64_t images() const { return tensor_.shape()[0]; }
  int64_t channels() const { return tensor_.shape()[last_ ? 3 : 1]; }
  int64_t height() const { return tensor_.shape()[last_ ? 1 : 2]; }
  int64_t width() const { return tensor_.shape()[last_ ? 2 : 3]; }

  double operator()(int64_t n, int64_t c, int64_t y, int64_t x) const {
    return ElementAt(tensor_, last_ ? ((n * height() + y) * width() + x) * channels() + c
                                    : ((n * channels() + c) * height() + y) * width() + x);
  }

 private:
  HostTensor tensor_;
  bool last_;
};

// Long double keeps base + offset exact enough for float64 data on wide maps.
using Coordinate = long double;

// By way of double, since rounding a long double is many times slower.
int64_t Floor(Coordinate value) {
  const auto truncated = static_cast<int64_t>(static_cast<double>(value));
  return truncated - (truncated > value ? 1 : 0);
}

bool IsLive(const Map& input, Coordinate y, Coordinate x) {
  return y > -1 && y < input.height() && x > -1 && x < input.width();
}

double Interpolate(const Map& input, int64_t n, int64_t c, Coordinate y, Coordinate x) {
  const int64_t top = Floor(y);
  const int64_t left = Floor(x);
  double sum = 0;
  for (int64_t row : {top, top + 1}) {
    for (int64_t column : {left, left + 1}) {
      if (row < 0 || row >= input.height() || column < 0 || column >= input.width()) continue;
      const auto weight = static_cast<double>((1 - std::abs(y - row)) * (1 - std::abs(x - column)));
      sum += weight * input(n, c, row, column);
    }
  }
  return sum;
}

struct Convolution {
  Map input;
  Map offset;
  Map weight;
  std::optional<Map> mask;
  std::optional<HostTensor> bias;
  Ints stride;
  Ints dilation;
  Ints padding;

  double At(int64_t n, int64_t o, int64_t u, int64_t v) const {
    const int64_t taps = weight.height() * weight.width();
    const int64_t groups = input.channels() / weight.channels();
    const int64_t offset_groups = offset.channels() / (2 * taps);
    const int64_t first_channel = o / (weight.images() / groups) * weight.channels();
    const int64_t top = padding[0];
    const int64_t left = padding[padding.size() > 1 ? 1 : 0];

    double sum = bias ? ElementAt(*bias, o) : 0;
    for (int64_t c = first_channel; c < first_channel + weight.channels(); ++c) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t i = tap / weight.width();
        const int64_t j = tap % weight.width();
        const int64_t t = c / (input.channels() / offset_groups) * taps + tap;
        const Coordinate y =
            Coordinate{offset(n, 2 * t, u, v)} + (u * stride.front() - top + i * dilation.front());
        const Coordinate x = Coordinate{offset(n, 2 * t + 1, u, v)} +
                             (v * stride.back() - left + j * dilation.back());
        if (!IsLive(input, y, x)) continue;
        sum += weight(o, c - first_channel, i, j) * (mask ? (*mask)(n, t, u, v) : 1) *
               Interpolate(input, n, c, y, x);
      }
    }
    return sum;
  }
};

}  // namespace

Outputs DeformConv(const HostRequest& request) {
  const auto& inputs = request.inputs;
  const bool last =
      AttributeOr<std::string>(request, "layout", AttributeType::kChoice, "nchw") == "nhwc";
  Convolution conv{.input = {inputs.at("input"), last},
                   .offset = {inputs.at("offset"), last},
                   .weight = {inputs.at("weight"), false},
                   .mask = std::nullopt,
                   .bias = std::nullopt,
                   .stride = AttributeOr(request, "stride", AttributeType::kInts, Ints{1}),
                   .dilation = AttributeOr(request, "dilation", AttributeType::kInts, Ints{1}),
                   .padding = AttributeOr(request, "padding", AttributeType::kInts, Ints{0})};
  if (inputs.contains("mask")) conv.mask.emplace(inputs.at("mask"), last);
  if (inputs.contains("bias")) conv.bias = inputs.at("bias");

  TensorSpec spec{inputs.at("input").dtype(), inputs.at("offset").shape()};
  spec.shape[last ? 3 : 1] = conv.weight.images();
  const auto at = [conv, last, shape = spec.shape](int64_t flat_index) {
    const Shape i = Unravel(flat_index, shape);
    return last ? conv.At(i[0], i[3], i[1], i[2]) : conv.At(i[0], i[1], i[2], i[3]);
  };
  return {{"output", {spec, at}}};
}

}  // namespace deformd::reference

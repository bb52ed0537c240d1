#include "tests/reference/convolution.h"

#include <cmath>

namespace deformd::reference {
namespace {

// By way of double, since rounding a long double is many times slower.
int64_t Floor(Coordinate value) {
  const auto truncated = static_cast<int64_t>(static_cast<double>(value));
  return truncated - (truncated > value ? 1 : 0);
}

std::function<double(Place)> Reader(const Map& map) {
  return [map](Place at) { return map(at.n, at.c, at.y, at.x); };
}

}  // namespace

Output MapOutput(const TensorSpec& spec, bool channels_last, int64_t reads,
                 std::function<double(Place)> at) {
  const auto at_flat_index = [=, at = std::move(at)](int64_t flat_index) {
    const Shape i = Unravel(flat_index, spec.shape);
    return at(channels_last ? Place{i[0], i[3], i[1], i[2]} : Place{i[0], i[1], i[2], i[3]});
  };
  return {.spec = spec, .at = at_flat_index, .reads = reads};
}

Convolution::Convolution(const HostRequest& request)
    : dtype(request.inputs.at("input").dtype()),
      channels_last(AttributeOr<std::string>(request, "layout", AttributeType::kChoice, "nchw") ==
                    "nhwc"),
      input(request.inputs.at("input"), channels_last),
      weight(request.inputs.at("weight"), false),
      stride(AttributeOr(request, "stride", AttributeType::kInts, Ints{1})),
      dilation(AttributeOr(request, "dilation", AttributeType::kInts, Ints{1})),
      padding(AttributeOr(request, "padding", AttributeType::kInts, Ints{0})) {
  if (padding.size() < 4)
    padding = {padding.front(), padding.back(), padding.front(), padding.back()};
  const auto& inputs = request.inputs;
  if (inputs.contains("bias")) bias = inputs.at("bias");
  if (inputs.contains("mask")) mask = Reader({inputs.at("mask"), channels_last});
  if (inputs.contains("offset")) {
    const Map offsets(inputs.at("offset"), channels_last);
    offset_groups = offsets.channels() / (2 * taps());
    offset = Reader(offsets);
  }
}

int64_t Convolution::BaseRow(int64_t tap, int64_t u) const {
  return u * stride.front() - padding[0] + tap / weight.width() * dilation.front();
}

int64_t Convolution::BaseColumn(int64_t tap, int64_t v) const {
  return v * stride.back() - padding[1] + tap % weight.width() * dilation.back();
}

Point Convolution::Locate(Place point) const {
  const auto [n, t, u, v] = point;
  return {Coordinate{offset({n, 2 * t, u, v})} + BaseRow(t % taps(), u),
          Coordinate{offset({n, 2 * t + 1, u, v})} + BaseColumn(t % taps(), v)};
}

bool Convolution::IsLive(Point point) const {
  return point.y > -1 && point.y < input.height() && point.x > -1 && point.x < input.width();
}

double Convolution::Blend(int64_t n, int64_t c, Point point, Slope slope) const {
  const int64_t top = Floor(point.y);
  const int64_t left = Floor(point.x);
  double sum = 0;
  for (int64_t row : {top, top + 1}) {
    for (int64_t column : {left, left + 1}) {
      if (!input.Has(row, column)) continue;
      Coordinate down = 1 - std::abs(point.y - row);
      Coordinate across = 1 - std::abs(point.x - column);
      if (slope == Slope::kDown) down = row == top ? -1 : 1;
      if (slope == Slope::kAcross) across = column == left ? -1 : 1;
      sum += static_cast<double>(down * across) * input(n, c, row, column);
    }
  }
  return sum;
}

double Convolution::Sample(int64_t c, Place point) const {
  const Point where = Locate(point);
  return IsLive(where) ? mask(point) * Blend(point.n, c, where) : 0;
}

double Convolution::OutputAt(Place place) const {
  const auto [n, o, u, v] = place;
  double sum = bias ? ElementAt(*bias, o) : 0;
  for (int64_t in_group = 0; in_group < weight.channels(); ++in_group) {
    const int64_t c = FirstChannelOf(o) + in_group;
    for (int64_t tap = 0; tap < taps(); ++tap) {
      sum += weight(o, in_group, tap / weight.width(), tap % weight.width()) *
             Sample(c, {n, PointOf(c, tap), u, v});
    }
  }
  return sum;
}

TensorSpec Convolution::OutputSpec() const {
  const int64_t last_tap = taps() - 1;
  const int64_t rows =
      (input.height() + padding[2] - 1 - BaseRow(last_tap, 0)) / stride.front() + 1;
  const int64_t columns =
      (input.width() + padding[3] - 1 - BaseColumn(last_tap, 0)) / stride.back() + 1;
  if (channels_last) return {dtype, {input.images(), rows, columns, weight.images()}};
  return {dtype, {input.images(), weight.images(), rows, columns}};
}

}  // namespace deformd::reference

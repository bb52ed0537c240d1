#include "tests/reference/convolution.h"

#include <array>
#include <cmath>

#include "kernels/core/host_types.h"

namespace deformd::reference {
namespace {

// By way of double, since rounding a long double is many times slower.
int64_t Floor(Coordinate value) {
  const auto truncated = static_cast<int64_t>(static_cast<double>(value));
  return truncated - (truncated > value ? 1 : 0);
}

template <typename T>
double Read(const std::byte* data, int64_t index) {
  return hwy::ConvertScalarTo<double>(reinterpret_cast<const T*>(data)[index]);
}

// From a table, since the compiler's conversion would take most of a check's time.
template <>
double Read<hwy::float16_t>(const std::byte* data, int64_t index) {
  static const auto kValues = [] {
    std::array<float, 1 << 16> values{};
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] =
          hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(static_cast<uint16_t>(bits)));
    }
    return values;
  }();
  return kValues[reinterpret_cast<const uint16_t*>(data)[index]];
}

std::function<double(Place)> Reader(const Map& map) {
  return [map](Place at) { return map(at.n, at.c, at.y, at.x); };
}

}  // namespace

Map::Map(HostTensor tensor, bool channels_last)
    : tensor_(std::move(tensor)), data_(tensor_.bytes().data()) {
  const Shape& shape = tensor_.shape();
  const auto as_place = [&](int64_t first, int64_t second, int64_t third, int64_t fourth) {
    return channels_last ? Place{first, fourth, second, third}
                         : Place{first, second, third, fourth};
  };
  sizes_ = as_place(shape[0], shape[1], shape[2], shape[3]);
  strides_ = as_place(shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1);
  read_ =
      VisitFloating(tensor_.dtype(), []<typename T>(std::type_identity<T>) { return &Read<T>; });
}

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

Stencil Convolution::StencilAt(Point point, Slope slope) const {
  const int64_t top = Floor(point.y);
  const int64_t left = Floor(point.x);
  Stencil stencil;
  for (int64_t row : {top, top + 1}) {
    for (int64_t column : {left, left + 1}) {
      if (!input.Has(row, column)) continue;
      Coordinate down = 1 - std::abs(point.y - row);
      Coordinate across = 1 - std::abs(point.x - column);
      if (slope == Slope::kDown) down = row == top ? -1 : 1;
      if (slope == Slope::kAcross) across = column == left ? -1 : 1;
      stencil.corners.push_back({row, column, static_cast<double>(down * across)});
    }
  }
  return stencil;
}

Stencil Convolution::MaskedStencil(Place point) const {
  const Point where = Locate(point);
  if (!IsLive(where)) return {};
  Stencil stencil = StencilAt(where);
  const double factor = mask(point);
  for (Stencil::Corner& corner : stencil.corners) corner.share *= factor;
  return stencil;
}

double Convolution::OutputAt(Place place) const {
  const auto [n, o, u, v] = place;
  const int64_t first = FirstChannelOf(o);
  const int64_t sharing = input.channels() / offset_groups;
  double sum = bias ? ElementAt(*bias, o) : 0;
  for (int64_t tap = 0; tap < taps(); ++tap) {
    const int64_t i = tap / weight.width();
    const int64_t j = tap % weight.width();
    Stencil stencil;
    for (int64_t c = first; c < first + weight.channels(); ++c) {
      if (c == first || c % sharing == 0) stencil = MaskedStencil({n, PointOf(c, tap), u, v});
      sum += weight(o, c - first, i, j) * stencil.Blend(input, n, c);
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

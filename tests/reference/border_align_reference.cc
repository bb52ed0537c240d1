#include <memory>

#include "kernels/core/tolerance.h"
#include "tests/reference/clamped_point.h"

namespace deformd::reference {
namespace {

struct Point {
  Place y;
  Place x;
};

class Borders {
 public:
  Borders(const HostRequest& request, int64_t height, int64_t width)
      : boxes_(std::make_shared<std::vector<double>>(request.inputs.at("boxes").ToDoubles())),
        count_(request.inputs.at("boxes").shape()[1]),
        steps_(AttributeOr<int64_t>(request, "pool_size", AttributeType::kInt, 0)),
        height_(height),
        width_(width) {}

  int64_t count() const { return count_; }
  int64_t steps() const { return steps_; }

  // Nothing for a dead point.
  std::optional<Point> PointOf(int64_t n, int64_t b, int64_t side, int64_t k) const {
    const double* box = &(*boxes_)[(n * count_ + b) * 4];
    const double w = box[2] - box[0];
    const double h = box[3] - box[1];
    const double step_x[] = {w / steps_, 0, -w / steps_, 0};
    const double step_y[] = {0, h / steps_, 0, -h / steps_};
    const auto y = Place::Of(Rule::kR, box[side < 2 ? 1 : 3] + k * step_y[side], height_);
    const auto x = Place::Of(Rule::kR, box[side < 2 ? 0 : 2] + k * step_x[side], width_);
    if (!y || !x) return std::nullopt;
    return Point{*y, *x};
  }

 private:
  std::shared_ptr<const std::vector<double>> boxes_;
  int64_t count_;
  int64_t steps_;
  int64_t height_;
  int64_t width_;
};

struct SideValues {
  std::vector<double> values;
  int64_t argmax = 0;
  double magnitude = 0;  // Of the largest pixel that they come from.
};

SideValues Sample(const Borders& borders, const HostTensor& input, const Shape& index) {
  const int64_t channel = index[3] * (input.shape()[1] / 4) + index[1];
  SideValues side;
  for (int64_t k = 0; k <= borders.steps(); ++k) {
    side.values.push_back(0);
    if (const auto point = borders.PointOf(index[0], index[2], index[3], k)) {
      const Corners corners(input, index[0], channel, point->y, point->x);
      side.values[k] = corners.Value();
      side.magnitude = std::max(side.magnitude, corners.Magnitude());
    }
    if (side.values[k] > side.values[side.argmax]) side.argmax = k;
  }
  return side;
}

// Its point is within tolerance of the largest, and no earlier one has exactly its value.
bool IsRightArgmax(const SideValues& side, double argmax, double tolerance) {
  if (argmax == side.argmax) return true;
  if (argmax < 0 || argmax >= std::ssize(side.values)) return false;
  const auto chosen = side.values.begin() + static_cast<int64_t>(argmax);
  return side.values[side.argmax] - *chosen <= tolerance * side.magnitude &&
         std::ranges::find(side.values, *chosen) == chosen;
}

}  // namespace

Outputs BorderAlign(const HostRequest& request) {
  const HostTensor& input = request.inputs.at("input");
  const Borders borders(request, input.shape()[2], input.shape()[3]);
  const Shape shape = {input.shape()[0], input.shape()[1] / 4, borders.count(), 4};
  const auto side_at = [=](int64_t flat) { return Sample(borders, input, Unravel(flat, shape)); };
  const auto largest = [=](int64_t flat) {
    const SideValues side = side_at(flat);
    return side.values[side.argmax];
  };
  return {{"output", {{input.dtype(), shape}, largest}},
          {"argmax",
           {.spec = {DType::kInt32, shape},
            .at = [=](int64_t flat) { return static_cast<double>(side_at(flat).argmax); },
            .accepts =
                [=](int64_t flat, double got) {
                  return IsRightArgmax(side_at(flat), got, ToleranceOf(input.dtype()));
                }}}};
}

Outputs BorderAlignBackward(const HostRequest& request) {
  const HostTensor& gradient = request.inputs.at("grad_output");
  const HostTensor& argmax = request.inputs.at("argmax");
  const Ints size = AttributeOr(request, "input_size", AttributeType::kInts, Ints{});
  const Borders borders(request, size.front(), size.back());
  const int64_t channels = gradient.shape()[1];
  const Shape shape = {gradient.shape()[0], 4 * channels, size.front(), size.back()};
  const auto at = [=](int64_t flat_index) {
    const Shape i = Unravel(flat_index, shape);
    const int64_t side = i[1] / channels;
    double sum = 0;
    for (int64_t b = 0; b < borders.count(); ++b) {
      const int64_t from = ((i[0] * channels + i[1] % channels) * borders.count() + b) * 4 + side;
      const auto point = borders.PointOf(i[0], b, side, ElementAt(argmax, from));
      if (!point || !point->y.Touches(i[2]) || !point->x.Touches(i[3])) continue;
      sum += ElementAt(gradient, from) * point->y.WeightOn(i[2]) * point->x.WeightOn(i[3]);
    }
    return sum;
  };
  return {{"grad_input", {{gradient.dtype(), shape}, at}}};
}

}  // namespace deformd::reference

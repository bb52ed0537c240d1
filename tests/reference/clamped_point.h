#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "tests/reference/definitions.h"

namespace deformd::reference {

// Rule R, of BorderAlign and RoI pooling, or rule P, of PSROI pooling.
enum class Rule : uint8_t { kR, kP };

// A live coordinate on one axis.
struct Place {
  static std::optional<Place> Of(Rule rule, double coordinate, int64_t size) {
    const bool live = rule == Rule::kR ? coordinate >= -1 && coordinate <= size
                                       : coordinate >= -0.5 && coordinate <= size - 0.5;
    if (!live) return std::nullopt;
    const double clamped = std::clamp<double>(coordinate, 0, size - 1);
    const auto first = static_cast<int64_t>(std::floor(clamped));
    const int64_t second =
        rule == Rule::kR ? std::min(first + 1, size - 1) : static_cast<int64_t>(std::ceil(clamped));
    return Place{first, second, clamped - first, clamped != coordinate};
  }

  bool Touches(int64_t index) const { return index == first || index == second; }

  double WeightOn(int64_t index) const {
    return (index == first ? 1 - fraction : 0) + (index == second ? fraction : 0);
  }

  int64_t first;
  int64_t second;
  double fraction;
  bool clamped;
};

// The four pixels around a live point of one plane of a rank-4 tensor.
class Corners {
 public:
  Corners(const HostTensor& map, int64_t n, int64_t c, const Place& y, const Place& x)
      : y_(y), x_(x) {
    const Shape& shape = map.shape();
    const auto at = [&](int64_t row, int64_t column) {
      return ElementAt(map, ((n * shape[1] + c) * shape[2] + row) * shape[3] + column);
    };
    top_left_ = at(y.first, x.first);
    top_right_ = at(y.first, x.second);
    bottom_left_ = at(y.second, x.first);
    bottom_right_ = at(y.second, x.second);
  }

  double Value() const {
    const double a = y_.fraction;
    const double b = x_.fraction;
    return (1 - a) * (1 - b) * top_left_ + (1 - a) * b * top_right_ + a * (1 - b) * bottom_left_ +
           a * b * bottom_right_;
  }

  double SlopeY() const {
    if (y_.clamped) return 0;
    return (1 - x_.fraction) * (bottom_left_ - top_left_) +
           x_.fraction * (bottom_right_ - top_right_);
  }

  double SlopeX() const {
    if (x_.clamped) return 0;
    return (1 - y_.fraction) * (top_right_ - top_left_) +
           y_.fraction * (bottom_right_ - bottom_left_);
  }

  double Magnitude() const {
    return std::max({std::abs(top_left_), std::abs(top_right_), std::abs(bottom_left_),
                     std::abs(bottom_right_)});
  }

 private:
  Place y_;
  Place x_;
  double top_left_;
  double top_right_;
  double bottom_left_;
  double bottom_right_;
};

}  // namespace deformd::reference

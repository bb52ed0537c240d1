#pragma once

// What the definitions of the three deformable convolutions share.

#include <cstdint>
#include <functional>
#include <optional>

#include "tests/reference/definitions.h"

namespace deformd::reference {

// A place in a rank-4 tensor, whichever its layout.
struct Place {
  int64_t n;
  int64_t c;
  int64_t y;
  int64_t x;
};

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

  bool Has(int64_t y, int64_t x) const { return y >= 0 && y < height() && x >= 0 && x < width(); }

 private:
  HostTensor tensor_;
  bool last_;
};

// An output of rank 4 whose elements `at` gives, reading about `reads` values for each.
Output MapOutput(const TensorSpec& spec, bool channels_last, int64_t reads,
                 std::function<double(Place)> at);

// Long double keeps base + offset exact enough for float64 data on wide maps.
using Coordinate = long double;

struct Point {
  Coordinate y;
  Coordinate x;
};

// Which derivative of the bilinear blend to take.
enum class Slope : uint8_t { kNone, kDown, kAcross };

struct Convolution {
  // Takes the offset and the mask from the request, if it has them.
  explicit Convolution(const HostRequest& request);

  int64_t taps() const { return weight.height() * weight.width(); }
  int64_t group_outputs() const { return weight.images() / (input.channels() / weight.channels()); }
  int64_t FirstChannelOf(int64_t o) const { return o / group_outputs() * weight.channels(); }
  int64_t FirstOutputOf(int64_t c) const { return c / weight.channels() * group_outputs(); }

  // The channel of the mask that goes with a tap of input channel `c`.
  int64_t PointOf(int64_t c, int64_t tap) const {
    return c / (input.channels() / offset_groups) * taps() + tap;
  }

  // Where a tap of output row u, or column v, reads before its offset.
  int64_t BaseRow(int64_t tap, int64_t u) const;
  int64_t BaseColumn(int64_t tap, int64_t v) const;

  // `point` is a place in the mask.
  Point Locate(Place point) const;
  bool IsLive(Point point) const;
  double Blend(int64_t n, int64_t c, Point point, Slope slope = Slope::kNone) const;

  // The masked sample for channel `c`: 0 if the point is dead.
  double Sample(int64_t c, Place point) const;

  double OutputAt(Place place) const;
  TensorSpec OutputSpec() const;

  DType dtype;
  bool channels_last;
  Map input;
  Map weight;
  std::optional<HostTensor> bias;
  Ints stride;
  Ints dilation;
  Ints padding;
  int64_t offset_groups = 0;
  std::function<double(Place)> offset;
  std::function<double(Place)> mask = [](Place) { return 1; };
};

}  // namespace deformd::reference

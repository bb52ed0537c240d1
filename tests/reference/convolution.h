#pragma once

// What the definitions of the three deformable convolutions share.

#include <cstdint>
#include <functional>
#include <optional>

#include <absl/container/inlined_vector.h>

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
  Map(HostTensor tensor, bool channels_last);

  int64_t images() const { return sizes_.n; }
  int64_t channels() const { return sizes_.c; }
  int64_t height() const { return sizes_.y; }
  int64_t width() const { return sizes_.x; }

  double operator()(int64_t n, int64_t c, int64_t y, int64_t x) const {
    const int64_t index = n * strides_.n + c * strides_.c + y * strides_.y + x * strides_.x;
    return read_(data_, index);
  }

  bool Has(int64_t y, int64_t x) const { return y >= 0 && y < height() && x >= 0 && x < width(); }

 private:
  HostTensor tensor_;
  const std::byte* data_;
  Place sizes_;
  Place strides_;
  double (*read_)(const std::byte*, int64_t);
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

// The corners of a point that lie on the plane, with their shares of the blend or of its slope.
struct Stencil {
  struct Corner {
    int64_t y;
    int64_t x;
    double share;
  };

  double Blend(const Map& map, int64_t n, int64_t c) const {
    double sum = 0;
    for (const auto& [y, x, share] : corners) sum += share * map(n, c, y, x);
    return sum;
  }

  absl::InlinedVector<Corner, 4> corners;
};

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
  Stencil StencilAt(Point point, Slope slope = Slope::kNone) const;

  // With the mask in its shares. It has no corners if the point is dead.
  Stencil MaskedStencil(Place point) const;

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

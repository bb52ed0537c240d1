// Each gradient is written as a sum over what depends on one element, so nothing is scattered.

#include <cmath>
#include <memory>
#include <numeric>
#include <vector>

#include "tests/reference/convolution.h"

namespace deformd::reference {
namespace {

class Gradients {
 public:
  explicit Gradients(const HostRequest& request)
      : conv_(request),
        grad_output_(request.inputs.at("grad_output"), conv_.channels_last),
        boundary_slope_(AttributeOr(request, "boundary_slope", AttributeType::kBool, false)) {}

  const Convolution& conv() const { return conv_; }
  int64_t out_pixels() const { return grad_output_.height() * grad_output_.width(); }

  double OfInput(Place place) const {
    std::vector<Tap> taps;
    taps.reserve(conv_.taps());
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      taps.push_back({conv_.PointOf(place.c, tap), conv_.BaseRow(tap, 0), Filter(place.c, tap)});
    }
    return SumOverPixels([&](int64_t u, int64_t v) {
      const int64_t rows_away = u * conv_.stride.front() - place.y;
      std::vector<double> incoming;
      double sum = 0;
      for (const Tap& tap : taps) {
        // A quick look at the row rules out nearly all points.
        const double offset = conv_.offset({place.n, 2 * tap.point, u, v});
        if (std::abs(offset + (tap.first_row + rows_away)) > 1) continue;
        const Place point{place.n, tap.point, u, v};
        const Point where = conv_.Locate(point);
        const Coordinate down = 1 - std::abs(where.y - place.y);
        const Coordinate across = 1 - std::abs(where.x - place.x);
        const bool touches = down > 0 && across > 0;
        if (!touches) continue;
        if (incoming.empty()) incoming = Incoming(place.c, point);
        sum += static_cast<double>(down * across) * conv_.mask(point) * Dot(tap.filter, incoming);
      }
      return sum;
    });
  }

  double OfOffset(Place place) const {
    const Place point{place.n, place.c / 2, place.y, place.x};
    const Point where = conv_.Locate(point);
    const Point nudged{where.y == -1 ? -0.5 : where.y, where.x == -1 ? -0.5 : where.x};
    if (!conv_.IsLive(boundary_slope_ ? nudged : where)) return 0;
    return conv_.mask(point) *
           ThroughBlend(point, place.c % 2 == 0 ? Slope::kDown : Slope::kAcross);
  }

  double OfMask(Place point) const {
    return conv_.IsLive(conv_.Locate(point)) ? ThroughBlend(point, Slope::kNone) : 0;
  }

  double OfWeight(Place place) const {
    const int64_t o = place.n;
    const int64_t c = conv_.FirstChannelOf(o) + place.c;
    const int64_t t = conv_.PointOf(c, place.y * conv_.weight.width() + place.x);
    double sum = 0;
    for (int64_t n = 0; n < grad_output_.images(); ++n) {
      sum += SumOverPixels([&](int64_t u, int64_t v) {
        return grad_output_(n, o, u, v) *
               conv_.MaskedStencil({n, t, u, v}).Blend(conv_.input, n, c);
      });
    }
    return sum;
  }

  double OfBias(int64_t o) const {
    double sum = 0;
    for (int64_t n = 0; n < grad_output_.images(); ++n) {
      sum += SumOverPixels([&](int64_t u, int64_t v) { return grad_output_(n, o, u, v); });
    }
    return sum;
  }

 private:
  struct Tap {
    int64_t point;
    int64_t first_row;
    std::vector<double> filter;
  };

  static double Dot(const std::vector<double>& left, const std::vector<double>& right) {
    return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
  }

  template <typename Term>
  double SumOverPixels(const Term& term) const {
    long double sum = 0;
    for (int64_t u = 0; u < grad_output_.height(); ++u) {
      for (int64_t v = 0; v < grad_output_.width(); ++v) sum += term(u, v);
    }
    return static_cast<double>(sum);
  }

  // The weights from a tap of channel `c` to each output channel of its group.
  std::vector<double> Filter(int64_t c, int64_t tap) const {
    const Map& weight = conv_.weight;
    const Place first{conv_.FirstOutputOf(c), c % weight.channels(), tap / weight.width(),
                      tap % weight.width()};
    std::vector<double> values(conv_.group_outputs());
    for (int64_t o = 0; o < std::ssize(values); ++o) {
      values[o] = weight(first.n + o, first.c, first.y, first.x);
    }
    return values;
  }

  // The gradients of those output channels at a point's output pixel.
  std::vector<double> Incoming(int64_t c, Place point) const {
    const int64_t first = conv_.FirstOutputOf(c);
    std::vector<double> values(conv_.group_outputs());
    for (int64_t o = 0; o < std::ssize(values); ++o) {
      values[o] = grad_output_(point.n, first + o, point.y, point.x);
    }
    return values;
  }

  // The sum, over the channels that share a point, of the sample's gradient times the blend.
  double ThroughBlend(Place point, Slope slope) const {
    const int64_t channels = conv_.input.channels() / conv_.offset_groups;
    const int64_t first = point.c / conv_.taps() * channels;
    const Stencil stencil = conv_.StencilAt(conv_.Locate(point), slope);
    std::vector<double> incoming;
    double sum = 0;
    for (int64_t c = first; c < first + channels; ++c) {
      if (c == first || c % conv_.weight.channels() == 0) incoming = Incoming(c, point);
      sum +=
          Dot(Filter(c, point.c % conv_.taps()), incoming) * stencil.Blend(conv_.input, point.n, c);
    }
    return sum;
  }

  Convolution conv_;
  Map grad_output_;
  bool boundary_slope_;
};

}  // namespace

Outputs DeformConvBackward(const HostRequest& request) {
  const auto gradients = std::make_shared<const Gradients>(request);
  const Convolution& conv = gradients->conv();
  const int64_t all_pixels = conv.input.images() * gradients->out_pixels();
  const int64_t point_reads = conv.input.channels() / conv.offset_groups * conv.group_outputs();

  Outputs outputs;
  const auto add = [&](const std::string& name, double (Gradients::*at)(Place) const,
                       int64_t reads) {
    if (!request.inputs.contains(name)) return;
    outputs["grad_" + name] =
        MapOutput(request.inputs.at(name).spec(), conv.channels_last && name != "weight", reads,
                  std::bind_front(at, gradients));
  };
  add("input", &Gradients::OfInput, 2 * conv.taps() * gradients->out_pixels());
  add("offset", &Gradients::OfOffset, point_reads);
  add("mask", &Gradients::OfMask, point_reads);
  add("weight", &Gradients::OfWeight, 10 * all_pixels);
  outputs["grad_bias"] = {.spec = {conv.dtype, {conv.weight.images()}},
                          .at = std::bind_front(&Gradients::OfBias, gradients),
                          .reads = all_pixels};
  outputs["grad_input"].may_be_sparse = true;
  return outputs;
}

}  // namespace deformd::reference

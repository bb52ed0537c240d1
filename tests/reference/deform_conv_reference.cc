#include <array>
#include <cmath>
#include <map>
#include <memory>

#include "tests/reference/convolution.h"

namespace deformd::reference {
namespace {

// The ordinary convolution from which a Pack layer takes its offset and mask.
class OffsetConvolution {
 public:
  explicit OffsetConvolution(const HostRequest& request) : conv_(request) {
    const auto& inputs = request.inputs;
    conv_.weight = {inputs.at("offset_weight"), false};
    conv_.bias.reset();
    if (inputs.contains("offset_bias")) conv_.bias = inputs.at("offset_bias");
    if (inputs.contains("offset_input")) {
      conv_.input = {inputs.at("offset_input"), conv_.channels_last};
    }
  }

  int64_t channels() const { return conv_.weight.images(); }

  // Remembers each value, since all of a pixel's channels ask for it.
  double At(Place place) {
    const auto [known, is_new] = values_.try_emplace({place.n, place.y, place.x, place.c});
    if (is_new) known->second = Sum(place);
    return known->second;
  }

 private:
  double Sum(Place place) const {
    const Map& weight = conv_.weight;
    double sum = conv_.bias ? ElementAt(*conv_.bias, place.c) : 0;
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      const int64_t y = conv_.BaseRow(tap, place.y);
      const int64_t x = conv_.BaseColumn(tap, place.x);
      if (!conv_.input.Has(y, x)) continue;
      for (int64_t c = 0; c < weight.channels(); ++c) {
        sum += weight(place.c, c, tap / weight.width(), tap % weight.width()) *
               conv_.input(place.n, c, y, x);
      }
    }
    return sum;
  }

  Convolution conv_;
  std::map<std::array<int64_t, 4>, double> values_;
};

Outputs OutputOf(const Convolution& conv, int64_t reads) {
  return {{"output", MapOutput(conv.OutputSpec(), conv.channels_last, reads,
                               [conv](Place place) { return conv.OutputAt(place); })}};
}

}  // namespace

Outputs DeformConv(const HostRequest& request) { return OutputOf(Convolution(request), 1); }

Outputs DeformConvPack(const HostRequest& request) {
  const auto derived = std::make_shared<OffsetConvolution>(request);
  const bool modulated = AttributeOr(request, "modulated", AttributeType::kBool, true);
  const double scale = AttributeOr(request, "mask_scale", AttributeType::kFloat, 1.0);
  const int64_t points = derived->channels() / (modulated ? 3 : 2);

  Convolution conv(request);
  conv.offset_groups = points / conv.taps();
  conv.offset = [derived](Place place) { return derived->At(place); };
  if (modulated) {
    conv.mask = [=](Place place) {
      place.c += 2 * points;
      return scale / (1 + std::exp(-derived->At(place)));
    };
  }
  return OutputOf(conv, 2 * derived->channels() * conv.input.channels() * conv.taps());
}

}  // namespace deformd::reference

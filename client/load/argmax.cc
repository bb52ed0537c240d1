#include "client/load/argmax.h"

#include <array>

#include "kernels/core/bilinear_clamped.h"
#include "kernels/core/error.h"
#include "kernels/core/host_types.h"
#include "kernels/core/tolerance.h"

namespace deformd::load {
namespace {

double ElementOf(const HostTensor& tensor, int64_t index) {
  return VisitDType(tensor.dtype(), [&]<typename T>(std::type_identity<T>) {
    return hwy::ConvertScalarTo<double>(reinterpret_cast<const T*>(tensor.bytes().data())[index]);
  });
}

struct Sample {
  double value = 0;
  double magnitude = 0;  // Of the largest pixel that it comes from.
};

Sample SampleAt(const HostTensor& input, int64_t plane, double y, double x) {
  constexpr ClampRule kRule = ClampRule::kAlign;
  const auto height = static_cast<int32_t>(input.shape()[2]);
  const auto width = static_cast<int32_t>(input.shape()[3]);
  if (!LiveRange(kRule, height).Contains(y) || !LiveRange(kRule, width).Contains(x)) return {};
  const auto corners = [](const ClampedSample<double>& axis) {
    return std::array{std::pair(axis.low, axis.low_weight()),
                      std::pair(axis.high, axis.high_weight)};
  };
  Sample sample;
  for (const auto& [row, row_weight] : corners(SampleClamped<double>(kRule, y, height))) {
    for (const auto& [column, weight] : corners(SampleClamped<double>(kRule, x, width))) {
      const double pixel = ElementOf(input, (plane * height + row) * width + column);
      sample.value += row_weight * weight * pixel;
      sample.magnitude = std::max(sample.magnitude, std::abs(pixel));
    }
  }
  return sample;
}

// The sample that is `fraction` of the way along the side of output element `index`.
Sample SampleAlong(const HostRequest& request, int64_t index, double fraction) {
  const HostTensor& input = request.inputs.at("input");
  const HostTensor& boxes = request.inputs.at("boxes");
  const int64_t channels = input.shape()[1] / 4;
  const int64_t count = boxes.shape()[1];
  const int64_t side = index % 4;
  const int64_t channel = index / 4 / count % channels;
  const int64_t image = index / 4 / count / channels;
  const int64_t box = (image * count + index / 4 % count) * 4;
  const auto coordinate = [&](int axis) {
    const double start = ElementOf(boxes, box + axis + (side < 2 ? 0 : 2));
    const double end = ElementOf(boxes, box + axis + (side < 2 ? 2 : 0));
    return side % 2 == axis ? start + fraction * (end - start) : start;
  };
  return SampleAt(input, (image * 4 + side) * channels + channel, coordinate(1), coordinate(0));
}

}  // namespace

absl::Status CompareArgmax(const HostRequest& request, const HostTensor& got,
                           const HostTensor& want) {
  const AttributeValue size =
      ConvertAttribute(request.attributes.at("pool_size"), AttributeType::kInt).value();
  const auto steps = static_cast<double>(std::get<int64_t>(size));
  const double tolerance = ToleranceOf(request.inputs.at("input").dtype());
  for (int64_t index = 0; index < want.spec().elements(); ++index) {
    const double point = ElementOf(got, index);
    const double best_point = ElementOf(want, index);
    if (point == best_point) continue;
    const Sample chosen = SampleAlong(request, index, point / steps);
    const Sample best = SampleAlong(request, index, best_point / steps);
    const bool close =
        best.value - chosen.value <= tolerance * std::max(best.magnitude, chosen.magnitude);
    if (point < 0 || point > steps || !close ||
        (chosen.value == best.value && point > best_point)) {
      return absl::DataLossError(absl::StrCat("value ", index, " is point ", point,
                                              ", which holds ", chosen.value, ", expected point ",
                                              best_point, ", which holds ", best.value));
    }
  }
  return absl::OkStatus();
}

}  // namespace deformd::load

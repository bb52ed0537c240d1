#include "kernels/ops/sampling/feature_map.h"

#include "kernels/core/error.h"

namespace deformd::sampling {

absl::Status CheckFeatureMap(std::string_view what, const Shape& shape, int64_t stacked) {
  constexpr int64_t kMaxChannels = int64_t{1} << 24;
  constexpr int64_t kMaxPixels = int64_t{1} << 30;
  const auto wrong = [&](const auto&... expected) {
    return InvalidArgument(what, " has shape ", ShapeText(shape), ", expected ", expected...);
  };
  if (shape[1] == 0 || shape[2] == 0 || shape[3] == 0) {
    return wrong("at least one channel, row and column");
  }
  if (shape[1] > kMaxChannels) return wrong("at most 2^24 channels");
  if (shape[2] > kMaxPixels / stacked / shape[3]) {
    return wrong("at most ", kMaxPixels / stacked, " pixels in a plane");
  }
  return absl::OkStatus();
}

}  // namespace deformd::sampling

#pragma once

#include <optional>

#include "kernels/ops/deform_conv/cpu/offset_stage.h"
#include "kernels/ops/steps.h"

namespace deformd::conv::cpu {

// A deformable convolution, after the stage that derives its offsets if it is a Pack layer.
struct Stages {
  Blocking blocking;
  std::optional<OffsetLayer> offsets = std::nullopt;

  int64_t maps() const { return offsets && offsets->has_own_input ? 2 : 1; }

  // The weights of the offset stage follow those of the deformable one.
  int64_t packed_elements() const {
    return blocking.packed_elements() + (offsets ? offsets->blocking.packed_elements() : 0);
  }
};

// `stages` outlives the launch.
template <typename Real>
absl::StatusOr<std::unique_ptr<Launch>> MakeForwardLaunch(const Stages& stages, Batch batch,
                                                          const Target& target);

}  // namespace deformd::conv::cpu

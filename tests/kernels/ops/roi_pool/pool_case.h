#pragma once

#include <array>
#include <cstdint>

#include "tests/support/gradient_testing.h"

namespace deformd {

// The shape of either pooling, from which tests make requests.
struct PoolCase {
  using Pair = std::array<int64_t, 2>;

  bool psroi = false;
  DType dtype = DType::kFloat32;
  int64_t images = 2;
  int64_t channels = 3;  // Of each class.
  Pair plane = {9, 11};
  int64_t rois = 5;
  Pair bins = {3, 3};
  int64_t samples = 2;
  bool shifts = true;
  double shift_sigma = 1;
  double scale = 0.5;
  // Only for PSROI pooling.
  int64_t classes = 1;
  int64_t groups = 1;
  int64_t parts = 3;

  // Any valid combination, small enough to check.
  static PoolCase Any(DType dtype, RandomTensors& random);

  const char* shifts_name() const { return psroi ? "trans" : "offset"; }

  // RoIs reach outside the map, and some are inverted.
  HostRequest Forward(RandomTensors& random) const;
  HostRequest Backward(HostRequest forward, RandomTensors& random) const;
};

// All four operators have the same paths.
class PoolTest : public GradientTest {
 protected:
  // Runs both passes.
  void ExpectRight(const PoolCase& of, const HostRequest& forward,
                   const BatchOptions& options = {});
  void ExpectRight(const PoolCase& of) { ExpectRight(of, of.Forward(random_)); }
};

}  // namespace deformd

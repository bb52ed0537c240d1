#pragma once

#include <cstdint>

#include "kernels/ops/deform_conv/cpu/sampling.h"

namespace deformd::conv::cpu {

// The gradients of the columns that SampleColumns gives for one run.
template <typename Real>
struct ColumnGradients {
  BorderedPlane plane;
  int64_t channels;
  int taps;
  int pixels;
  const Real* values;  // (pixels, taps, channels)
  int64_t stride;
};

// Writes the run's share of the gradients of the offsets, two rows for each tap, and then of the
// masks, one for each. The rows are as far apart as those of the table, which has its slope arrays.
template <typename Real>
void SampleSlopes(const SamplingTable<Real>& table, const ColumnGradients<Real>& gradients,
                  const Real* input, Real* slopes);

// Adds the first `count` channels of each point to its four corners in a bordered plane, in the
// order of the points. The sums are float64 because any number of points can meet in one pixel.
template <typename Real>
void ScatterColumns(const SamplingTable<Real>& table, const ColumnGradients<Real>& gradients,
                    int64_t count, double* sums);

}  // namespace deformd::conv::cpu

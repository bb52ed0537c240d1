#pragma once

// Copies of the caller's tensors in the order and the type that the tiles read.

#include <cstdint>

#include "kernels/ops/deform_conv/cpu/blocking.h"
#include "kernels/ops/deform_conv/cpu/matrix_copy.h"
#include "kernels/ops/kernel.h"

namespace deformd::conv::cpu {

// One image of a request. Each tensor is seen as (pixels, channels), whichever its layout.
struct Image {
  Image(const Layer& layer, const Extent& extent, const Item& item, int64_t index);

  Extent extent;
  SourceMatrix input;
  SourceMatrix offset;
  SourceMatrix mask;
  TargetMatrix output;
};

struct Interval {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

// Piece `index` when `count` things are dealt into `pieces` of nearly equal size.
inline Interval PieceOf(int64_t count, int64_t pieces, int64_t index) {
  return {count * index / pieces, count * (index + 1) / pieces};
}

template <typename Real>
void PackWeights(const Blocking& blocking, const Item& item, Real* packed, int threads);

// Writes one of `bands` bands of rows of each run's BorderedPlane.
template <typename Real>
void StageBand(const Blocking& blocking, const Image& image, int64_t band, int64_t bands,
               Real* staged);

}  // namespace deformd::conv::cpu

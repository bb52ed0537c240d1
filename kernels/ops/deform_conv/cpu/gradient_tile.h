#pragma once

#include <cstdint>
#include <memory>

#include <absl/status/statusor.h>

#include "kernels/ops/deform_conv/cpu/arrange.h"
#include "kernels/ops/deform_conv/cpu/gradient_blocking.h"
#include "kernels/ops/deform_conv/cpu/gradient_sampling.h"
#include "kernels/ops/deform_conv/cpu/tile_table.h"
#include "kernels/ops/kernel.h"

namespace deformd::conv::cpu {

// The work that a request's choice of outputs calls for.
struct Wanted {
  explicit Wanted(const Problem& problem);

  bool input;
  bool slopes;  // The offset's gradient, or the mask's.
  bool weight;
  bool bias;

  bool column_gradients() const { return input || slopes; }
  bool staged_input() const { return slopes || weight; }
};

template <typename Real>
struct GradientTile {
  const Item& item;
  Image image;
  TilePoints points;
  const Real* staged;  // The image's bordered planes.
  double* input_sums;  // Their gradients.
  std::byte* slot;     // Holds what one step leaves for the next.
};

// The backward pass of a tile, in three steps. Calls of one step that differ in the tile or the
// index write to different memory, except that those of the third add to the same sums for all
// tiles.
template <typename Real>
class GradientSteps {
 public:
  static absl::StatusOr<GradientSteps> Create(const GradientBlocking& blocking,
                                              const Problem& problem, int threads);

  int pixels() const { return pixels_; }
  int64_t slot_bytes() const { return slot_bytes_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

  // First, copies some channels of grad_output.
  void Load(const GradientTile<Real>& tile, Interval outputs) const;

  // Second, finds a pass's columns, their gradients and their slopes.
  absl::Status Differentiate(const GradientTile<Real>& tile, int64_t pass, const Real* filters,
                             Worker worker) const;

  // Third, sums them. `channels` lie within one run.
  void AddToInput(const GradientTile<Real>& tile, Interval channels, Worker worker) const;
  void AddToBias(const GradientTile<Real>& tile, Interval outputs, double* sums) const;
  void WriteSlopes(const GradientTile<Real>& tile, int64_t offset_group) const;

  struct Block {
    int64_t pass;
    int64_t first_row;
    int64_t first_column;
  };
  // `sums` is the block's first element.
  absl::Status AddToFilters(const GradientTile<Real>& tile, Block block, Real* sums,
                            Worker worker) const;

 private:
  GradientSteps(const GradientBlocking& blocking, const Problem& problem);

  absl::Status CreateProducts(int threads);
  void LayOutSlot();
  void LayOutWorkspace();

  // The place in a slot's columns, or their gradients, of the first pixel's first tap.
  int64_t ColumnsAt(int64_t channel) const;
  ColumnGradients<Real> GradientsFrom(const GradientTile<Real>& tile, int64_t channel) const;
  Real* SlopesOf(const GradientTile<Real>& tile, int64_t run) const;

  const GradientBlocking& blocking_;
  Wanted wanted_;
  bool boundary_slope_;
  int pixels_;
  int64_t pixel_stride_;
  int64_t output_stride_;
  std::unique_ptr<const Product<Real>> column_product_;  // Each is null unless it is needed.
  std::unique_ptr<const Product<Real>> filter_product_;

  Region<Real> by_pixel_;   // grad_output as (pixels, outputs)
  Region<Real> by_output_;  // and as (outputs, pixels)
  Region<Real> columns_;    // (passes, pixels, depth)
  Region<Real> gradients_;  // The same.
  Region<Real> slopes_;     // (runs, 3 taps, pixels)
  int64_t slot_bytes_ = 0;

  TableLayout<Real> table_;
  Region<LaneInt<Real>> slope_corners_;
  Region<Real> slope_weights_;
  Region<> product_scratch_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace deformd::conv::cpu

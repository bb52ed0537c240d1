#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "kernels/core/schema.h"
#include "kernels/ops/deform_conv/shape.h"
#include "kernels/ops/operator.h"

// The enums are positions in each operator's schema. Each ShapeOf takes arguments that the
// InferOutputs beside it has accepted, and checks nothing.
namespace deformd::conv {

enum Input : uint8_t { kInput, kOffset, kWeight, kMask, kBias };
enum Output : uint8_t { kOutput };

// All three operators start with these.
enum Attribute : uint8_t { kStride, kDilation, kPadding, kPrecision, kLayout, kMasterWeights };

absl::StatusOr<OutputSpecs> InferOutputs(const Arguments& arguments);
ConvShape ShapeOf(const Arguments& arguments);

// Text that is equal exactly for equal layers.
std::string KeyOf(const Layer& layer);

namespace backward {

enum Input : uint8_t { kGradOutput, kInput, kOffset, kWeight, kMask };
enum Output : uint8_t { kGradInput, kGradOffset, kGradWeight, kGradBias, kGradMask };
enum Attribute : uint8_t { kBoundarySlope = kMasterWeights + 1 };

absl::StatusOr<OutputSpecs> InferOutputs(const Arguments& arguments);

// The layer has no bias.
ConvShape ShapeOf(const Arguments& arguments);

// Whether a point at exactly -1 is live for grad_offset.
bool BoundarySlope(const Arguments& arguments);

}  // namespace backward

namespace pack {

enum Input : uint8_t { kInput, kWeight, kBias, kOffsetWeight, kOffsetBias, kOffsetInput };
enum Attribute : uint8_t { kModulated = kMasterWeights + 1, kMaskScale };

struct PackShape {
  ConvShape conv;  // The deformable stage. Its offset and mask are float32, or float64.
  int32_t offset_channels;
  bool has_offset_bias;
  bool has_offset_input;
  double mask_scale;
};

absl::StatusOr<OutputSpecs> InferOutputs(const Arguments& arguments);
PackShape ShapeOf(const Arguments& arguments);

// Text that is equal exactly for shapes that differ in no more than their extent.
std::string KeyOf(const PackShape& shape);

}  // namespace pack
}  // namespace deformd::conv

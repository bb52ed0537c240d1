#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "kernels/core/schema.h"
#include "kernels/ops/deform_conv/shape.h"
#include "kernels/ops/operator.h"

namespace deformd::conv {

// Positions in the schema.
enum Input : uint8_t { kInput, kOffset, kWeight, kMask, kBias };
enum Attribute : uint8_t { kStride, kDilation, kPadding, kPrecision, kLayout };
enum Output : uint8_t { kOutput };

absl::StatusOr<OutputSpecs> InferOutputs(const Arguments& arguments);

// The dimensions of arguments that InferOutputs has accepted.
ConvShape ShapeOf(const Arguments& arguments);

// Text that is equal exactly for equal layers.
std::string KeyOf(const Layer& layer);

}  // namespace deformd::conv

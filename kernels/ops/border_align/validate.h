#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "kernels/ops/border_align/view.h"
#include "kernels/ops/operator.h"

namespace deformd::border {

// Positions in the schemas. The backward pass has `grad_output` in place of `input`.
enum Input : uint8_t { kInput, kBoxes, kArgmax };
enum Attribute : uint8_t { kPoolSize, kInputSize };

absl::StatusOr<OutputSpecs> InferForward(const Arguments& arguments);
absl::StatusOr<OutputSpecs> InferBackward(const Arguments& arguments);

// An item with no tensors gives the sizes alone.
View ForwardView(const Item& item);
View BackwardView(const Item& item);

// What the blocked paths copy.
sampling::MapShape MapShapeOf(const Problem& problem);

std::string DescribeFault(const Problem& problem, uint64_t fault);

}  // namespace deformd::border

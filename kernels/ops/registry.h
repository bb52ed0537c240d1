#pragma once

#include <span>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/ops/operator.h"

namespace deformd {

std::span<const Operator> Operators();

absl::StatusOr<const Operator*> FindOperator(std::string_view name);

}  // namespace deformd

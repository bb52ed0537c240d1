#pragma once

#include "kernels/ops/operator.h"

namespace deformd::border {

Operator ForwardOperator();
Operator BackwardOperator();

}  // namespace deformd::border

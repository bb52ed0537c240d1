#pragma once

#include "kernels/ops/operator.h"

namespace deformd::pad {

Operator ForwardOperator();
Operator BackwardOperator();

}  // namespace deformd::pad

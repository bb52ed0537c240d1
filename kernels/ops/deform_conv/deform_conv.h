#pragma once

#include "kernels/ops/operator.h"

namespace deformd::conv {

Operator ForwardOperator();
Operator BackwardOperator();
Operator PackOperator();

}  // namespace deformd::conv

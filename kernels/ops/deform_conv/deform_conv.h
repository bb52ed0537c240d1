#pragma once

#include "kernels/ops/operator.h"

namespace deformd::conv {

Operator ForwardOperator();

}  // namespace deformd::conv

#pragma once

#include "kernels/ops/operator.h"

namespace deformd::pool {

Operator PsroiForwardOperator();
Operator PsroiBackwardOperator();
Operator RoiForwardOperator();
Operator RoiBackwardOperator();

}  // namespace deformd::pool

#pragma once

#include "kernels/core/schema.h"

namespace deformd::conv {

// Their entries are in the order of the enums in validate.h.
OpSchema ForwardSchema();
OpSchema BackwardSchema();
OpSchema PackSchema();

}  // namespace deformd::conv

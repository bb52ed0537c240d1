#include "kernels/core/version.h"

namespace deformd {

std::string_view Version() { return DEFORMD_VERSION; }

}  // namespace deformd

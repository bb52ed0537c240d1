#pragma once

#include <string_view>

namespace deformd {

std::string_view Version();

}  // namespace deformd

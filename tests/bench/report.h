#pragma once

#include <span>
#include <string>

#include "tests/bench/benchmark.h"

namespace deformd::bench {

std::string TableHeading();
std::string TableLine(const Measurement& measurement);

// A list with an object for each measurement that was not skipped.
std::string ToJson(std::span<const Measurement> measurements);

}  // namespace deformd::bench

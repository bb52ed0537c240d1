#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/tensor_spec.h"

namespace deformd {

// What the Python dictionary at the start of a .npy file says.
struct NpyHeader {
  TensorSpec spec;
  bool big_endian = false;
  bool fortran_order = false;
};

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view text);

// The dictionary for little-endian, row-major elements of any type but bfloat16.
std::string NpyHeaderText(const TensorSpec& spec);

}  // namespace deformd

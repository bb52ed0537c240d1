#pragma once

// What the command-line clients have in common.

#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/host_tensor.h"

namespace deformd::cli {

// The request that `--in NAME=FILE[:KEY]` and `--attr NAME=VALUE` options describe.
absl::StatusOr<HostRequest> ReadRequest(std::string op, const std::vector<std::string>& inputs,
                                        const std::vector<std::string>& attributes);

// Checks the value of a --server option.
absl::Status CheckAddress(std::string_view address);

// `text` without the characters that steer a terminal, which servers and file names could hold.
std::string Printable(std::string_view text);

// Prints the program's one error message and gives its exit status.
int Fail(std::string_view program, std::string_view message);

}  // namespace deformd::cli

#pragma once

// deformctl's commands. Each gives the text to print.

#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/client.h"

namespace deformd::ctl {

struct RunArguments {
  std::string op;
  std::vector<std::string> inputs;      // NAME=FILE[:KEY]
  std::vector<std::string> attributes;  // NAME=VALUE
  std::vector<std::string> outputs;
  std::string out;
};

absl::StatusOr<std::string> RunCommand(Client& client, const CallOptions& options,
                                       const RunArguments& arguments);

// Lists the server's operators, or describes `op`.
absl::StatusOr<std::string> OpsCommand(Client& client, const CallOptions& options,
                                       const std::optional<std::string>& op);

}  // namespace deformd::ctl

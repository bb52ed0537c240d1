#include "client/cli/cli.h"

#include <algorithm>
#include <filesystem>
#include <iostream>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "client/files/tensor_file.h"
#include "kernels/core/error.h"

namespace deformd::cli {
namespace {

// Each NAME=VALUE, where `form` is how the option's help writes that.
absl::StatusOr<ByName<std::string>> SplitPairs(std::string_view option, std::string_view form,
                                               const std::vector<std::string>& pairs) {
  ByName<std::string> values;
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == pair.size()) {
      return InvalidArgument(option, " is ", Quote(pair), ", expected ", form);
    }
    const std::string name = pair.substr(0, equals);
    if (!values.emplace(name, pair.substr(equals + 1)).second) {
      return InvalidArgument(option, " gives ", Quote(name), " twice");
    }
  }
  return values;
}

// Files and keys may both contain ':', so FILE is the longest start that names one.
absl::StatusOr<HostTensor> ReadSource(const std::string& source) {
  std::error_code ignored;
  if (std::filesystem::exists(source, ignored)) return ReadTensor(source);
  for (size_t colon = source.rfind(':'); colon != 0 && colon != std::string::npos;
       colon = source.rfind(':', colon - 1)) {
    const std::string file = source.substr(0, colon);
    if (std::filesystem::is_regular_file(file, ignored)) {
      return ReadTensor(file, source.substr(colon + 1));
    }
  }
  return ReadTensor(source);
}

}  // namespace

absl::StatusOr<HostRequest> ReadRequest(std::string op, const std::vector<std::string>& inputs,
                                        const std::vector<std::string>& attributes) {
  ABSL_ASSIGN_OR_RETURN(const auto sources, SplitPairs("--in", "NAME=FILE[:KEY]", inputs));
  ABSL_ASSIGN_OR_RETURN(const auto texts, SplitPairs("--attr", "NAME=VALUE", attributes));
  HostRequest request{.op = std::move(op), .attributes = {texts.begin(), texts.end()}};
  for (const auto& [name, source] : sources) {
    absl::StatusOr<HostTensor> tensor = ReadSource(source);
    ABSL_RETURN_IF_ERROR(WithContext("input " + Quote(name), tensor.status()));
    request.inputs.emplace(name, *std::move(tensor));
  }
  return request;
}

absl::Status CheckAddress(std::string_view address) {
  // gRPC would take a bare host as port 443, and look a URL's scheme up as a host.
  if (!absl::StrContains(address, ':') || address.starts_with("http://") ||
      address.starts_with("https://")) {
    return InvalidArgument("--server is ", Quote(address), ", expected HOST:PORT or unix:PATH");
  }
  return absl::OkStatus();
}

std::string Printable(std::string_view text) {
  std::string printable(text);
  std::ranges::replace_if(
      printable, [](char c) { return absl::ascii_iscntrl(c) && c != '\n'; }, '?');
  return printable;
}

int Fail(std::string_view program, std::string_view message) {
  std::cerr << program << ": " << Printable(message) << "\n";
  return 1;
}

}  // namespace deformd::cli

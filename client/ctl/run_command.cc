#include <csignal>
#include <filesystem>

#include <absl/strings/str_format.h>

#include "client/ctl/commands.h"
#include "client/files/tensor_file.h"
#include "kernels/core/error.h"

namespace deformd::ctl {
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

absl::StatusOr<Request> ReadRequest(const RunArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const auto sources,
                        SplitPairs("--in", "NAME=FILE[:KEY]", arguments.inputs));
  ABSL_ASSIGN_OR_RETURN(const auto texts, SplitPairs("--attr", "NAME=VALUE", arguments.attributes));
  Request request{
      .op = arguments.op, .attributes = {texts.begin(), texts.end()}, .outputs = arguments.outputs};
  for (const auto& [name, source] : sources) {
    absl::StatusOr<HostTensor> tensor = ReadSource(source);
    ABSL_RETURN_IF_ERROR(WithContext("input " + Quote(name), tensor.status()));
    request.inputs.emplace(name, *std::move(tensor));
  }
  return request;
}

}  // namespace

absl::StatusOr<std::string> RunCommand(Client& client, const CallOptions& options,
                                       const RunArguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckWritable(arguments.out));
  ABSL_ASSIGN_OR_RETURN(Request request, ReadRequest(arguments));
  ABSL_ASSIGN_OR_RETURN(const Reply reply, client.Run(std::move(request), options));

  // Dying from here on would leave staged files behind, so the write runs to its end or its error.
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGXFSZ}) std::signal(signal, SIG_IGN);
  ABSL_RETURN_IF_ERROR(WriteTensors(arguments.out, reply.outputs));

  std::string text;
  for (const auto& [name, tensor] : reply.outputs) {
    absl::StrAppend(&text, name, " ", tensor.spec(), "\n");
  }
  absl::StrAppendFormat(&text, "written to %s after %.3f ms in the server\n", arguments.out,
                        absl::ToDoubleMilliseconds(reply.timing.total));
  return text;
}

}  // namespace deformd::ctl

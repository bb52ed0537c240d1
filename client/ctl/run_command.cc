#include <csignal>

#include <absl/strings/str_format.h>

#include "client/cli/cli.h"
#include "client/ctl/commands.h"
#include "client/files/tensor_file.h"
#include "kernels/core/error.h"

namespace deformd::ctl {

absl::StatusOr<std::string> RunCommand(Client& client, const CallOptions& options,
                                       const RunArguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckWritable(arguments.out));
  ABSL_ASSIGN_OR_RETURN(const HostRequest read,
                        cli::ReadRequest(arguments.op, arguments.inputs, arguments.attributes));
  Request request{.op = read.op,
                  .inputs = read.inputs,
                  .attributes = read.attributes,
                  .outputs = arguments.outputs};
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

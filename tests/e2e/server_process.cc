#include "tests/e2e/server_process.h"

#include <csignal>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "kernels/core/error.h"

namespace deformd {
namespace {

absl::Status Failure(const Process::Exit& exit) {
  return absl::InternalError(absl::StrCat("the server exited with status ", exit.code, ": ",
                                          absl::StripAsciiWhitespace(exit.err)));
}

}  // namespace

absl::StatusOr<ServerProcess> ServerProcess::Start(const ServerOptions& options) {
  std::vector<std::string> arguments = options.more_arguments;
  arguments.insert(arguments.end(), {"--device", options.device, "--listen", options.listen,
                                     "--metrics", "127.0.0.1:0"});
  ABSL_ASSIGN_OR_RETURN(auto process, Process::Start("deformd", arguments, options.environment));
  const std::string line = process->ReadLine();
  if (!line.starts_with("deformd ready: ")) {
    if (!line.empty()) process->Signal(SIGKILL);
    return Failure(process->Wait());
  }
  std::map<std::string, std::string> fields;
  for (const std::string_view field : absl::StrSplit(line, absl::ByAsciiWhitespace())) {
    fields.insert(absl::StrSplit(field, absl::MaxSplits('=', 1)));
  }
  return ServerProcess{std::move(process), fields["listen"], fields["metrics"], fields["device"],
                       fields["health"]};
}

absl::StatusOr<std::string> ServerProcess::Stop() const {
  process->Signal(SIGTERM);
  const Process::Exit exit = process->Wait();
  if (exit.code != 0) return Failure(exit);
  return exit.err;
}

}  // namespace deformd

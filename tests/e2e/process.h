#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <sys/types.h>

namespace deformd {

// One of the programs beside the running one, as a child process. It is killed when this object
// ends, or the thread that started it does.
class Process {
 public:
  struct Exit {
    int code;  // As a shell gives it: 128 + N after signal N.
    std::string out;
    std::string err;
  };

  // `environment` holds NAME=VALUE settings that override this process's.
  static absl::StatusOr<std::unique_ptr<Process>> Start(std::string_view program,
                                                        std::vector<std::string> arguments,
                                                        std::vector<std::string> environment = {});

  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // The next line of standard output, with its newline; "" at the end, or after a long silence.
  std::string ReadLine() const;

  pid_t pid() const { return pid_; }

  // The most memory that it has had resident, in bytes.
  int64_t PeakMemory() const;

  void Signal(int signal) const;

  // Freezes the process, and returns once it is frozen. SIGCONT resumes it.
  void Pause() const;

  // Waits for the process to end. One that stays silent for very long is killed.
  Exit Wait();

 private:
  Process() = default;

  pid_t pid_ = -1;
  int out_ = -1;  // A pipe.
  int err_ = -1;  // A file in memory, so that the child never waits for a reader.
};

}  // namespace deformd

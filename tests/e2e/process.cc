#include "tests/e2e/process.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <utility>

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace deformd {
namespace {

// Only a hung process takes this long. A first start on a new GPU compiles its kernels.
constexpr int kSilenceMilliseconds = 300'000;

// Pointers to `strings`, then those of the null-terminated `more`, then null.
std::vector<char*> Pointers(std::vector<std::string>& strings, char** more = nullptr) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  while (more && *more) pointers.push_back(*more++);
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Process>> Process::Start(std::string_view program,
                                                        std::vector<std::string> arguments,
                                                        std::vector<std::string> environment) {
  const std::string path = std::filesystem::read_symlink("/proc/self/exe").parent_path() / program;
  const auto failure = [&] { return absl::ErrnoToStatus(errno, "cannot start " + path); };
  if (access(path.c_str(), X_OK) != 0) return failure();
  arguments.insert(arguments.begin(), path);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment, environ);

  std::unique_ptr<Process> process(new Process());
  std::array<int, 2> out{};
  process->err_ = memfd_create("stderr", MFD_CLOEXEC);
  if (process->err_ < 0 || pipe2(out.data(), O_CLOEXEC) != 0) return failure();
  process->out_ = out[0];
  // posix_spawn cannot ask for the signal that ends a child whose parent has crashed.
  process->pid_ = fork();
  if (process->pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(out[1], STDOUT_FILENO);
    dup2(process->err_, STDERR_FILENO);
    execve(argv[0], argv.data(), envp.data());
    _exit(127);
  }
  absl::Status forked = process->pid_ < 0 ? failure() : absl::OkStatus();
  close(out[1]);
  if (!forked.ok()) return forked;
  return process;
}

Process::~Process() {
  Signal(SIGKILL);
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
  close(out_);
  close(err_);
}

std::string Process::ReadLine() const {
  std::string line;
  pollfd readable{out_, POLLIN, 0};
  for (char next = 0; next != '\n'; line += next) {
    const int ready = TEMP_FAILURE_RETRY(poll(&readable, 1, kSilenceMilliseconds));
    if (ready == 0) Signal(SIGKILL);
    if (ready <= 0 || read(out_, &next, 1) != 1) break;
  }
  return line;
}

int64_t Process::PeakMemory() const {
  std::ifstream status(absl::StrCat("/proc/", pid_, "/status"));
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes << 10;
}

void Process::Signal(int signal) const {
  if (pid_ > 0) kill(pid_, signal);
}

void Process::Pause() const {
  Signal(SIGSTOP);
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

Process::Exit Process::Wait() {
  Exit exit{-1, "", ""};
  for (std::string line = ReadLine(); !line.empty(); line = ReadLine()) exit.out += line;
  if (int status = 0; pid_ > 0 && waitpid(std::exchange(pid_, -1), &status, 0) > 0) {
    exit.code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  exit.err.resize(lseek(err_, 0, SEEK_END));
  if (pread(err_, exit.err.data(), exit.err.size(), 0) < 0) exit.err.clear();
  return exit;
}

}  // namespace deformd

#include "server/rpc/unix_watchdog.h"

#include <filesystem>
#include <map>

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "server/engine/sleep.h"

namespace deformd::server {
namespace {

// A socket has stalled once this many looks in a row find it full, with the same bytes unread.
constexpr int kLooks = 30;

struct Backlog {
  int bytes = 0;
  int looks = 0;
};

using Backlogs = std::map<ino_t, Backlog>;

bool IsBoundTo(int socket, const std::string& path) {
  sockaddr_un name{};
  socklen_t size = sizeof(name) - 1;
  return getsockname(socket, reinterpret_cast<sockaddr*>(&name), &size) == 0 &&
         name.sun_family == AF_UNIX && path == name.sun_path;
}

void Look(int socket, const Backlogs& before, Backlogs& after) {
  pollfd writable{socket, POLLOUT, 0};
  struct stat identity = {};
  Backlog backlog;
  if (poll(&writable, 1, 0) != 0 || ioctl(socket, SIOCOUTQ, &backlog.bytes) != 0 ||
      backlog.bytes == 0 || fstat(socket, &identity) != 0) {
    return;
  }
  const auto last = before.find(identity.st_ino);
  if (last != before.end() && last->second.bytes == backlog.bytes) {
    backlog.looks = last->second.looks + 1;
  }
  if (backlog.looks >= kLooks) shutdown(socket, SHUT_RDWR);
  after[identity.st_ino] = backlog;
}

// gRPC does not say which descriptors it has accepted.
Backlogs LookAtAll(const std::string& path, const Backlogs& before) {
  Backlogs after;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    int number = 0;
    if (!absl::SimpleAtoi(entry->path().filename().native(), &number)) continue;
    // Its number may pass to another socket at any time, and a copy's cannot.
    const int copy = fcntl(number, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) continue;
    if (IsBoundTo(copy, path)) Look(copy, before, after);
    close(copy);
  }
  return after;
}

}  // namespace

std::jthread WatchUnixConnections(std::string path, absl::Duration patience) {
  return std::jthread([path = std::move(path), patience](const std::stop_token& stop) {
    for (Backlogs seen; SleepFor(patience / kLooks, stop);) seen = LookAtAll(path, seen);
  });
}

}  // namespace deformd::server

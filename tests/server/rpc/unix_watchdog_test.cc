#include "server/rpc/unix_watchdog.h"

#include <vector>

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/client/scratch_folder.h"

namespace deformd::server {
namespace {

// Both ends of a connection to a listener at `path`.
struct Connection {
  explicit Connection(const std::string& path) {
    sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
    path.copy(name.sun_path, sizeof(name.sun_path) - 1);
    unlink(path.c_str());
    const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    EXPECT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&name), sizeof(name)), 0);
    listen(listener, 1);
    EXPECT_EQ(connect(client, reinterpret_cast<sockaddr*>(&name), sizeof(name)), 0);
    server = accept(listener, nullptr, nullptr);
    close(listener);
  }
  ~Connection() {
    close(client);
    close(server);
  }

  void Fill() const {
    const std::vector<char> block(1 << 16);
    while (send(server, block.data(), block.size(), MSG_DONTWAIT) > 0) continue;
  }

  bool Closed(int wait_milliseconds = 0) const {
    pollfd hung_up{server, 0, 0};
    return poll(&hung_up, 1, wait_milliseconds) > 0;
  }

  int client = socket(AF_UNIX, SOCK_STREAM, 0);
  int server = -1;
};

TEST(UnixWatchdog, ClosesOnlyItsOwnConnectionsThatNobodyReads) {
  const ScratchFolder folder;
  const Connection idle(folder / "ours");
  const Connection elsewhere(folder / "theirs");
  const Connection frozen(folder / "ours");
  ASSERT_EQ(write(idle.server, "x", 1), 1);
  elsewhere.Fill();
  frozen.Fill();
  const std::jthread watchdog = WatchUnixConnections(folder / "ours", absl::Milliseconds(30));
  EXPECT_TRUE(frozen.Closed(60'000));
  EXPECT_FALSE(idle.Closed());
  EXPECT_FALSE(elsewhere.Closed());
}

}  // namespace
}  // namespace deformd::server

#include "server/metrics/page_server.h"

#include <array>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>
#include <netdb.h>
#include <poll.h>
#include <unistd.h>

#include "kernels/core/error.h"

namespace deformd::server {
namespace {

// A client that says nothing holds up one thread, for this long.
constexpr int kThreads = 4;
constexpr absl::Duration kPatience = absl::Seconds(5);

constexpr size_t kMaxRequestBytes = 16 << 10;

bool Await(int socket, int16_t event, absl::Time deadline) {
  pollfd wanted{socket, event, 0};
  const int64_t milliseconds = absl::ToInt64Milliseconds(deadline - absl::Now());
  return milliseconds > 0 && poll(&wanted, 1, static_cast<int>(milliseconds)) > 0;
}

// Negative on failure.
int Listen(std::string_view host, const std::string& port) {
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  addrinfo wanted{};
  wanted.ai_family = bare == host ? AF_INET : AF_INET6;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(bare.c_str(), port.c_str(), &wanted, &found) != 0) return -1;
  const absl::Cleanup forget = [&] { freeaddrinfo(found); };
  const int listener = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (listener < 0) return -1;
  const int on = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (bind(listener, found->ai_addr, found->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0) {
    return listener;
  }
  close(listener);
  return -1;
}

int PortOf(int listener) {
  sockaddr_in6 bound{};  // An IPv4 address has its port in the same place.
  socklen_t size = sizeof(bound);
  getsockname(listener, reinterpret_cast<sockaddr*>(&bound), &size);
  return ntohs(bound.sin6_port);
}

}  // namespace

absl::StatusOr<std::unique_ptr<PageServer>> PageServer::Start(const std::string& address,
                                                              std::function<std::string()> page) {
  const size_t colon = address.rfind(':');
  const std::string host = address.substr(0, colon);
  std::unique_ptr<PageServer> server(new PageServer());
  server->listener_ = Listen(host, address.substr(colon + 1));
  if (server->listener_ < 0) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", Quote(address),
                                               ": it is in use, or this process may not bind it"));
  }
  server->address_ = absl::StrCat(host, ":", PortOf(server->listener_));
  server->page_ = std::move(page);
  for (int thread = 0; thread < kThreads; ++thread) {
    server->threads_.emplace_back(std::bind_front(&PageServer::Serve, server.get()));
  }
  return server;
}

PageServer::~PageServer() {
  for (std::jthread& thread : threads_) thread.request_stop();
  shutdown(listener_, SHUT_RDWR);
  threads_.clear();
  close(listener_);
}

void PageServer::Serve(const std::stop_token& stop) const {
  while (!stop.stop_requested()) {
    const int connection = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (connection < 0) {
      absl::SleepFor(absl::Milliseconds(10));  // The process may be out of descriptors.
      continue;
    }
    const absl::Cleanup closer = [&] { close(connection); };
    const std::stop_callback interrupt(stop, [&] { shutdown(connection, SHUT_RDWR); });
    Answer(connection);
  }
}

void PageServer::Answer(int connection) const {
  const absl::Time deadline = absl::Now() + kPatience;
  std::string request;
  while (!absl::StrContains(request, "\r\n\r\n")) {
    std::array<char, 4096> block{};
    if (request.size() > kMaxRequestBytes || !Await(connection, POLLIN, deadline)) return;
    const ssize_t count = read(connection, block.data(), block.size());
    if (count <= 0) return;
    request.append(block.data(), count);
  }
  const bool found = request.starts_with("GET /metrics ") || request.starts_with("GET /metrics?");
  const std::string body = found ? page_() : "Only GET /metrics is served here.\n";
  const std::string response =
      absl::StrCat("HTTP/1.1 ", found ? "200 OK" : "404 Not Found",
                   "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
                   "\r\nConnection: close\r\nContent-Length: ",
                   body.size(), "\r\n\r\n", body);
  for (std::string_view rest = response; !rest.empty() && Await(connection, POLLOUT, deadline);) {
    const ssize_t count = send(connection, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0) return;
    rest.remove_prefix(count);
  }
}

}  // namespace deformd::server

#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include <absl/status/statusor.h>

namespace deformd::server {

// Answers GET /metrics over HTTP. prometheus-cpp's own server would add
// metrics of its own, under another prefix, and has no way to leave them out.
class PageServer {
 public:
  // `address` is HOST:PORT, and port 0 takes a free one.
  static absl::StatusOr<std::unique_ptr<PageServer>> Start(const std::string& address,
                                                           std::function<std::string()> page);

  PageServer(const PageServer&) = delete;
  PageServer& operator=(const PageServer&) = delete;
  ~PageServer();

  // With the port that it really took.
  const std::string& address() const { return address_; }

 private:
  PageServer() = default;

  void Serve(const std::stop_token& stop) const;
  void Answer(int connection) const;

  int listener_ = -1;
  std::string address_;
  std::function<std::string()> page_;
  std::vector<std::jthread> threads_;
};

}  // namespace deformd::server

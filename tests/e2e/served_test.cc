#include "tests/e2e/served_test.h"

#include <array>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/workloads/random_tensors.h"
#include "kernels/core/error.h"
#include "tests/reference/reference.h"
#include "tests/support/op_testing.h"

namespace deformd {
namespace {

// The body of the answer to an HTTP GET from a loopback port, or "" if there is none.
std::string HttpGet(uint16_t port, std::string_view path) {
  const int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connection < 0) return "";
  const absl::Cleanup closer = [&] { close(connection); };
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  const std::string request = absl::StrCat("GET ", path, " HTTP/1.0\r\n\r\n");
  if (connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      write(connection, request.data(), request.size()) < 0) {
    return "";
  }
  std::string answer;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(connection, buffer.data(), buffer.size())) > 0;) {
    answer.append(buffer.data(), size);
  }
  return answer.substr(std::min(answer.find("\r\n\r\n"), answer.size()));
}

}  // namespace

void ServedTest::SetUp() {
  if (GetParam() == "cuda") {
    if (const absl::StatusOr<Device*> gpu = TestDevice(DeviceKind::kCuda); !gpu.ok()) {
      SkipWithoutDevice(gpu.status());
      return;
    }
  }
  options.device = GetParam();
  ASSERT_OK_AND_ASSIGN(server, ServerProcess::Start(options));
  client.emplace(server.address);
  ASSERT_OK_AND_ASSIGN(info, client->Describe());
  ASSERT_THAT(info.device, testing::StartsWith(GetParam()));
}

void ServedTest::TearDown() {
  client.reset();
  if (server.process) {
    EXPECT_OK(server.Stop());
  }
}

std::map<std::string, double> ServedTest::Metrics() const {
  const std::string& address = server.metrics_address;
  const std::string page = HttpGet(std::stoi(address.substr(address.rfind(':') + 1)), "/metrics");
  std::map<std::string, double> series;
  for (const std::string_view line : absl::StrSplit(page, '\n', absl::SkipWhitespace())) {
    if (line.starts_with('#')) continue;
    const size_t space = line.rfind(' ');
    series.emplace(line.substr(0, space), std::stod(std::string(line.substr(space))));
  }
  return series;
}

absl::Status ServedTest::RunAndCheck(const HostRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const Request with_handles, info.WithHandles(request));
  ABSL_ASSIGN_OR_RETURN(const Reply reply, client->Run(with_handles));
  return reference::Check(request, reply.outputs, 1024).status();
}

std::string DeviceName(const testing::TestParamInfo<std::string>& info) { return info.param; }

HostRequest Convolution(const ConvSize& size) {
  const auto [channels, out_channels, side, seed] = size;
  RandomTensors random(seed);
  return {.op = "deform_conv2d",
          .inputs = {{"input", random.Normal({.shape = {1, channels, side, side}})},
                     {"offset", random.Normal({.shape = {1, 18, side, side}}, 2)},
                     {"weight", random.Normal({.shape = {out_channels, channels, 3, 3}})},
                     {"bias", random.Normal({.shape = {out_channels}})}},
          .attributes = {{"padding", Ints{1}}}};
}

}  // namespace deformd

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "client/client.h"
#include "tests/client/scratch_folder.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status_matchers.h"

namespace deformd {

// Each test gets a new server on the device that its parameter names, and a client of it. The
// server must still be able to exit cleanly afterwards.
class ServedTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Each series at /metrics, by its name and labels as they are written there.
  std::map<std::string, double> Metrics() const;

  // Runs `request` with new handles for its weights, and checks the result against the reference.
  absl::Status RunAndCheck(const HostRequest& request);

  ScratchFolder folder;
  ServerOptions options;
  ServerProcess server;
  std::optional<Client> client;
  ServerInfo info;
};

inline auto DeviceNames() { return testing::Values("cpu", "cuda"); }
std::string DeviceName(const testing::TestParamInfo<std::string>& info);

struct ConvSize {
  int64_t channels = 4;
  int64_t out_channels = 6;
  int64_t side = 8;
  uint64_t seed = 1;
};

// A float32 3x3 convolution with padding 1.
HostRequest Convolution(const ConvSize& size = {});

inline Request WithoutHandles(const HostRequest& request) {
  return {.op = request.op, .inputs = request.inputs, .attributes = request.attributes};
}

}  // namespace deformd

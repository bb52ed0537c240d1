#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/client.h"
#include "client/workloads/random_tensors.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace deformd::soak {

// A request, and the result that the reference has approved for it.
struct Case {
  Request request;
  ByName<HostTensor> outputs;
};

struct Cases {
  std::vector<Case> small;
  Case inference;  // In float32, and with no handles.
  Case chunked;    // Too large for one message.
};

// Sends one thread's share of good, bad and abandoned requests, and fails the test on any result
// that does not suit its request.
class MixedClient {
 public:
  MixedClient(std::string address, const Cases& cases, uint64_t seed);

  // Gives the number of requests that it sent.
  int SendSome();

  // Requests by their kind.
  const std::map<std::string, int64_t>& counts() const { return counts_; }

 private:
  const Case& Pick();
  void SendBurst(int count);
  void SendInference();
  void SendInvalid();
  void SendNewWeights();
  void SendThroughRegion();
  void Cancel(const Case& sent);
  void Hurry(const Case& sent);
  void Disconnect(int count);

  const std::string address_;
  const Cases& cases_;
  RandomTensors random_;
  Client client_;
  const std::shared_ptr<grpc::Channel> channel_;
  std::map<std::string, int64_t> counts_;
};

}  // namespace deformd::soak

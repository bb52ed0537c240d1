#include "tests/soak/mixed_client.h"

#include <functional>
#include <future>
#include <latch>

#include <absl/strings/str_cat.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/proto_utils.h>

#include "client/shared_region.h"
#include "client/transport/channel.h"
#include "proto/convert.h"
#include "tests/support/inference_request.h"
#include "tests/support/status_matchers.h"

namespace deformd::soak {
namespace {

using absl::StatusCode;

constexpr int kBurst = 8;

// The reply is right, or the call ended in the one way that its sender allowed.
void Check(const Case& sent, const absl::StatusOr<Reply>& reply,
           StatusCode allowed = StatusCode::kOk) {
  if (reply.ok()) {
    EXPECT_TRUE(reply->outputs == sent.outputs) << sent.request.op;
  } else {
    EXPECT_EQ(reply.status().code(), allowed) << reply.status();
  }
}

}  // namespace

MixedClient::MixedClient(std::string address, const Cases& cases, uint64_t seed)
    : address_(std::move(address)),
      cases_(cases),
      random_(seed),
      client_(address_),
      channel_(transport::OpenChannel(address_, {})) {}

int MixedClient::SendSome() {
  struct Kind {
    const char* name;
    int per_thousand;
    int requests;
    std::function<void()> send;
  };
  const Case& large = cases_.chunked;
  const Kind kinds[] = {
      {"valid", 150, kBurst, [&] { SendBurst(kBurst); }},
      {"by Open Inference", 150, 1, [&] { SendInference(); }},
      {"invalid", 250, 1, [&] { SendInvalid(); }},
      {"cancelled", 200, 1, [&] { Cancel(Pick()); }},
      {"with a short deadline", 150, 1, [&] { Hurry(Pick()); }},
      {"with new weights", 70, 1, [&] { SendNewWeights(); }},
      {"disconnected", 15, kBurst, [&] { Disconnect(kBurst); }},
      {"in a new region", 10, 1, [&] { SendThroughRegion(); }},
      {"chunked and cancelled", 3, 1, [&] { Cancel(large); }},
      {"chunked", 2, 1, [&] { Check(large, client_.Run(large.request)); }},
  };
  const Kind* kind = kinds;
  for (int64_t draw = random_.Int(0, 999); draw >= kind->per_thousand; ++kind) {
    draw -= kind->per_thousand;
  }
  kind->send();
  counts_[kind->name] += kind->requests;
  return kind->requests;
}

const Case& MixedClient::Pick() {
  return cases_.small[random_.Int(0, std::ssize(cases_.small) - 1)];
}

void MixedClient::SendBurst(int count) {
  const auto unanswered = std::make_shared<std::latch>(count);
  for (int index = 0; index < count; ++index) {
    const Case& sent = Pick();
    client_.RunAsync(sent.request, {.high_priority = index == 0},
                     [&sent, unanswered](const absl::StatusOr<Reply>& reply) {
                       Check(sent, reply);
                       unanswered->count_down();
                     });
  }
  unanswered->wait();
}

void MixedClient::SendInference() {
  const auto& [request, outputs] = cases_.inference;
  using Stub =
      grpc::TemplatedGenericStub<inference::ModelInferRequest, inference::ModelInferResponse>;
  const auto message = ToInference({request.op, request.inputs, request.attributes});
  grpc::ClientContext context;
  inference::ModelInferResponse response;
  const auto status = std::make_shared<std::promise<grpc::Status>>();
  Stub(channel_).UnaryCall(&context, "/inference.GRPCInferenceService/ModelInfer", {}, &message,
                           &response,
                           [status](const grpc::Status& end) { status->set_value(end); });
  ASSERT_OK(FromGrpc(status->get_future().get()));
  EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(response.raw_output_contents(0))),
                                 outputs.at("output").bytes()));
}

void MixedClient::SendInvalid() {
  Request request = Pick().request;
  // Each name is new, so that a server which kept them would grow.
  const std::string name = absl::StrCat("name", random_.Int(0, 1 << 30));
  const int64_t kind = random_.Int(0, 3);
  if (kind == 0) request.op = name;
  if (kind == 1) request.attributes[name] = 1.0;
  if (kind == 2) request.inputs.clear();
  if (kind == 3) request.outputs = {name};
  EXPECT_THAT(client_.Run(request), IsInvalid());
}

// The cache turns over, and the other requests' weights have to travel again.
void MixedClient::SendNewWeights() {
  Request request = cases_.small.front().request;
  const TensorSpec spec = request.weights.at("weight").spec();
  request.weights.insert_or_assign("weight", WeightHandle(random_.Normal(spec)));
  EXPECT_OK(client_.Run(request));
}

void MixedClient::SendThroughRegion() {
  const Case& sent = Pick();
  const auto& [name, tensor] = *sent.request.inputs.begin();
  const int64_t bytes = tensor.spec().bytes();
  ASSERT_OK_AND_ASSIGN(const auto region, SharedRegion::InSystemMemory(address_, bytes));
  std::ranges::copy(tensor.bytes(), region->data());
  Request request = sent.request;
  request.inputs.erase(name);
  request.shared_inputs[name] = {tensor.spec(), region->Range(0, bytes)};
  Check(sent, client_.Run(request));
}

void MixedClient::Cancel(const Case& sent) {
  std::stop_source stop;
  std::promise<absl::StatusOr<Reply>> promise;
  std::future<absl::StatusOr<Reply>> reply = promise.get_future();
  client_.RunAsync(sent.request, {.stop = stop.get_token()},
                   [promise = std::move(promise)](absl::StatusOr<Reply> result) mutable {
                     promise.set_value(std::move(result));
                   });
  // At any stage of the request.
  reply.wait_for(std::chrono::microseconds(random_.Int(0, 2000)));
  stop.request_stop();
  Check(sent, reply.get(), StatusCode::kCancelled);
}

void MixedClient::Hurry(const Case& sent) {
  const absl::Duration timeout = absl::Microseconds(random_.Int(1, 2000));
  Check(sent, client_.Run(sent.request, {.timeout = timeout}), StatusCode::kDeadlineExceeded);
}

void MixedClient::Disconnect(int count) {
  Client leaving(address_, {.connections = 1});
  Check(cases_.small.front(), leaving.Run(cases_.small.front().request));
  for (int index = 1; index < count; ++index) {
    const Case& sent = Pick();
    leaving.RunAsync(sent.request, {}, [&sent](const absl::StatusOr<Reply>& reply) {
      Check(sent, reply, StatusCode::kCancelled);
    });
  }
}

}  // namespace deformd::soak

#include "client/transport/channel.h"

#include <algorithm>
#include <limits>

#include <absl/strings/str_cat.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

namespace deformd::transport {

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Otherwise channels to one address share one socket.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A web proxy named in the environment would be sent the tensors, even those for loopback.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   std::clamp<int64_t>(absl::ToInt64Milliseconds(options.connect_timeout), 100,
                                       std::numeric_limits<int>::max()));
  // A server that comes back is found within a second, not gRPC's two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

absl::Status Explain(std::string_view address, const absl::Status& status) {
  std::string_view cause = status.message();
  std::string_view what = "failed";
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return status;
    case absl::StatusCode::kCancelled:
      return absl::CancelledError(absl::StrCat("the call to ", address, " was cancelled"));
    case absl::StatusCode::kDeadlineExceeded:
      return absl::DeadlineExceededError(
          absl::StrCat("the server at ", address, " gave no result within the timeout"));
    case absl::StatusCode::kUnavailable:
      what = "is unavailable";
      // gRPC's account of a failed connection has the cause at its end.
      if (const size_t last = cause.rfind(": "); cause.starts_with("failed to connect")) {
        cause.remove_prefix(last == std::string_view::npos ? 0 : last + 2);
      }
      break;
    case absl::StatusCode::kUnimplemented:
      if (cause.empty()) cause = "it does not offer deformd's service";
      break;
    default:
      break;
  }
  return {status.code(), absl::StrCat("the server at ", address, " ", what, ": ", cause)};
}

}  // namespace deformd::transport

#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <absl/status/status.h>
#include <grpcpp/channel.h>

#include "client/options.h"

namespace deformd::transport {

// A channel with a socket of its own.
std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const ClientOptions& options);

// Names the address in each error that is about the server rather than the request.
absl::Status Explain(std::string_view address, const absl::Status& status);

}  // namespace deformd::transport

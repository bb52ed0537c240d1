#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <grpcpp/support/byte_buffer.h>

#include "server/inference/inference.h"

namespace deformd::server::oip {

// A method that answers at once: any but the two that infer.
struct Query {
  std::string_view method;
  std::function<absl::Status(Context&, grpc::ByteBuffer& request, grpc::ByteBuffer& response)>
      serve;
};

std::vector<Query> Queries();

}  // namespace deformd::server::oip

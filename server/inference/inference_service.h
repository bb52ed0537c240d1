#pragma once

#include <memory>

#include <grpcpp/impl/service_type.h>

#include "server/rpc/frontend.h"

namespace deformd::server {

// The Open Inference Protocol, as a front end to the native API's calls.
class InferenceService : public grpc::Service {
 public:
  // It has the engine and the limits of `native`, and shared regions of its own.
  static std::unique_ptr<InferenceService> Create(const Frontend& native);

  virtual void SetUnready() = 0;
};

}  // namespace deformd::server

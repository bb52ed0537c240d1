#include "server/rpc/share_call.h"

#include <functional>

#include "kernels/core/error.h"
#include "proto/convert.h"

namespace deformd::server {
namespace {

class ShareCall final : public ShareReactor {
 public:
  ShareCall(RegionRegistry& regions, grpc::CallbackServerContext& context,
            const std::stop_token& stop)
      : regions_(regions), on_stop_(stop, [&context] { context.TryCancel(); }) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    if (!response_.region().empty()) {
      regions_.Unregister(response_.region());
    } else if (const absl::Status status = Register(ok); status.ok()) {
      StartWrite(&response_);
    } else {
      Finish(ToGrpc(status));
    }
  }

  // This read ends when the client closes its side, cancels or dies.
  void OnWriteDone(bool /*ok*/) override { StartRead(&request_); }

  void OnDone() override { delete this; }

 private:
  absl::Status Register(bool requested) {
    if (!requested || request_.memory_case() == v1::ShareRequest::MEMORY_NOT_SET) {
      return InvalidArgument("no memory is named, expected a shm_name or a cuda_ipc_handle");
    }
    const bool cuda = request_.has_cuda_ipc_handle();
    // Random, so that a name from before a restart cannot reach another client's memory.
    response_.set_region(RandomName());
    return regions_.Register(response_.region(),
                             {cuda ? RegionKind::kCuda : RegionKind::kSystem,
                              cuda ? request_.cuda_ipc_handle() : request_.shm_name(),
                              request_.offset(), request_.bytes()},
                             [this] { Finish(grpc::Status::OK); });
  }

  RegionRegistry& regions_;
  v1::ShareRequest request_;
  v1::ShareResponse response_;
  const std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace

ShareReactor* StartShareCall(RegionRegistry& regions, grpc::CallbackServerContext& context,
                             const std::stop_token& stop) {
  return new ShareCall(regions, context, stop);
}

}  // namespace deformd::server

#include "server/rpc/valved_sockets.h"

#include <utility>

namespace deformd::server {
namespace {

using grpc_event_engine::experimental::EndpointConfig;
using grpc_event_engine::experimental::EventEngine;
using grpc_event_engine::experimental::MemoryAllocator;
using grpc_event_engine::experimental::MemoryAllocatorFactory;
using grpc_event_engine::experimental::SliceBuffer;

using OnDone = absl::AnyInvocable<void(absl::Status)>;

class ValvedEndpoint final : public EventEngine::Endpoint {
 public:
  ValvedEndpoint(std::unique_ptr<Endpoint> socket, std::shared_ptr<ReadValve> valve,
                 std::shared_ptr<EventEngine> threads)
      : socket_(std::move(socket)), valve_(std::move(valve)), threads_(std::move(threads)) {}

  bool Read(OnDone on_read, SliceBuffer* buffer, ReadArgs args) override {
    OnDone counted = [valve = valve_, buffer,
                      on_read = std::move(on_read)](const absl::Status& status) mutable {
      if (status.ok()) valve->Count(buffer->Length());
      on_read(status);
    };
    if (!valve_->open()) {
      ReadLater(std::move(counted), buffer, args);
      return false;
    }
    const bool done = socket_->Read(std::move(counted), buffer, args);
    if (done) valve_->Count(buffer->Length());
    return done;
  }

  bool Write(OnDone on_written, SliceBuffer* data, WriteArgs args) override {
    return socket_->Write(std::move(on_written), data, std::move(args));
  }
  const EventEngine::ResolvedAddress& GetPeerAddress() const override {
    return socket_->GetPeerAddress();
  }
  const EventEngine::ResolvedAddress& GetLocalAddress() const override {
    return socket_->GetLocalAddress();
  }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override {
    return socket_->GetTelemetryInfo();
  }
  void* QueryExtension(absl::string_view id) override { return socket_->QueryExtension(id); }

 private:
  void ReadLater(OnDone on_read, SliceBuffer* buffer, ReadArgs args) {
    // Shared, since the socket calls it only for a read that does not end at once.
    const auto done = std::make_shared<OnDone>(std::move(on_read));
    const auto read = [weak = std::weak_ptr(socket_), done, buffer, args] {
      const std::shared_ptr<Endpoint> socket = weak.lock();
      if (socket == nullptr) {
        (*done)(absl::CancelledError("the connection is closed"));
      } else if (socket->Read([done](const auto& status) { (*done)(status); }, buffer, args)) {
        (*done)(absl::OkStatus());
      }
    };
    valve_->WhenOpen([threads = threads_, read] { threads->Run(read); });
  }

  const std::shared_ptr<Endpoint> socket_;
  const std::shared_ptr<ReadValve> valve_;
  const std::shared_ptr<EventEngine> threads_;
};

class ValvedEngine final : public EventEngine {
 public:
  explicit ValvedEngine(std::shared_ptr<ReadValve> valve) : valve_(std::move(valve)) {}

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, OnDone on_shutdown, const EndpointConfig& config,
      std::unique_ptr<MemoryAllocatorFactory> allocators) override {
    return base_->CreateListener(
        [valve = valve_, base = base_, on_accept = std::move(on_accept)](
            std::unique_ptr<Endpoint> socket, MemoryAllocator allocator) mutable {
          on_accept(std::make_unique<ValvedEndpoint>(std::move(socket), valve, base),
                    std::move(allocator));
        },
        std::move(on_shutdown), config, std::move(allocators));
  }

  ConnectionHandle Connect(OnConnectCallback on_connect, const ResolvedAddress& address,
                           const EndpointConfig& config, MemoryAllocator allocator,
                           Duration timeout) override {
    return base_->Connect(std::move(on_connect), address, config, std::move(allocator), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return base_->CancelConnect(handle); }
  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return base_->GetDNSResolver(options);
  }
  bool IsWorkerThread() override { return base_->IsWorkerThread(); }
  void Run(Closure* closure) override { base_->Run(closure); }
  void Run(absl::AnyInvocable<void()> closure) override { base_->Run(std::move(closure)); }
  TaskHandle RunAfter(Duration when, Closure* closure) override {
    return base_->RunAfter(when, closure);
  }
  TaskHandle RunAfter(Duration when, absl::AnyInvocable<void()> closure) override {
    return base_->RunAfter(when, std::move(closure));
  }
  bool Cancel(TaskHandle handle) override { return base_->Cancel(handle); }

 private:
  const std::shared_ptr<ReadValve> valve_;
  const std::shared_ptr<EventEngine> base_ =
      grpc_event_engine::experimental::GetDefaultEventEngine();
};

}  // namespace

std::shared_ptr<EventEngine> SocketsBehind(std::shared_ptr<ReadValve> valve) {
  return std::make_shared<ValvedEngine>(std::move(valve));
}

}  // namespace deformd::server

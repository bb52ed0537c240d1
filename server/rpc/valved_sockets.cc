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

// gRPC starts a socket's next read when it hears of the last, so a closed valve holds that news
// back. Starting the read later instead would crash, since that needs a context private to gRPC.
struct Reader {
  // Counts a read that has ended. False if it has taken `on_read`, to call later.
  bool Pass(const SliceBuffer& bytes, OnDone& on_read) const {
    valve->Count(bytes.Length());
    if (valve->open()) return true;
    valve->WhenOpen([threads = threads, on_read = std::move(on_read)]() mutable {
      threads->Run([on_read = std::move(on_read)]() mutable { on_read(absl::OkStatus()); });
    });
    return false;
  }

  const std::shared_ptr<ReadValve> valve;
  const std::shared_ptr<EventEngine> threads;
  OnDone pending = nullptr;  // For the one read that is under way, which may end at once or later.
};

class ValvedEndpoint final : public EventEngine::Endpoint {
 public:
  ValvedEndpoint(std::unique_ptr<Endpoint> socket, std::shared_ptr<Reader> reader)
      : socket_(std::move(socket)), reader_(std::move(reader)) {}

  bool Read(OnDone on_read, SliceBuffer* buffer, ReadArgs args) override {
    reader_->pending = std::move(on_read);
    const auto ended_later = [reader = reader_, buffer](const absl::Status& status) {
      OnDone done = std::move(reader->pending);
      if (!status.ok() || reader->Pass(*buffer, done)) done(status);
    };
    if (!socket_->Read(ended_later, buffer, args)) return false;
    OnDone done = std::move(reader_->pending);
    return reader_->Pass(*buffer, done);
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
  const std::unique_ptr<Endpoint> socket_;
  const std::shared_ptr<Reader> reader_;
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
          on_accept(std::make_unique<ValvedEndpoint>(std::move(socket),
                                                     std::make_shared<Reader>(valve, base)),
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

// This uses a completion queue, not the callback API: in gRPC 1.51 the callback threads sleep for
// 100 ms after each idle second, and a request that comes then waits for them.

#include "daemon/rpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>

#include <fstream>
#include <mutex>
#include <thread>

#include "daemon/core/listing.h"
#include "daemon/rpc/clock.h"
#include "platform/text.h"
#include "proto/rules.h"
#include "symm/v1/daemon.grpc.pb.h"

namespace symm::daemon {
namespace {

using Service = v1::Daemon::AsyncService;

constexpr int kMaxRequestBytes = 256 << 10;

uint64_t ResidentBytes() {
  uint64_t size = 0;
  uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

absl::StatusOr<v1::Empty> EmptyOr(const absl::Status& status) {
  if (!status.ok()) return status;
  return v1::Empty();
}

// What the completion queue hands back. Each runs once, and is then deleted.
using Step = std::function<void()>;

template <typename Request, typename Message>
struct Call {
  grpc::ServerContext context;
  Request request;
  grpc::ServerAsyncResponseWriter<Message> writer{&context};

  std::string Token() const {
    const auto found = context.client_metadata().find(kTokenMetadata);
    if (found == context.client_metadata().end()) return "";
    return {found->second.data(), found->second.size()};
  }
};

class RunningServer final : public GrpcServer {
 public:
  RunningServer(Registry& registry, const MulticastWorkshop& workshop, std::string runtime_dir,
                std::function<void()> deadlines_changed)
      : registry_(registry),
        workshop_(workshop),
        runtime_dir_(std::move(runtime_dir)),
        deadlines_changed_(std::move(deadlines_changed)) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.RegisterService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (started()) AcceptAll();
    thread_ = std::thread([this] { Work(); });
  }

  ~RunningServer() override {
    if (started()) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
    {
      const std::scoped_lock lock(step_mutex_);
      stopped_ = true;
      queue_->Shutdown();
    }
    thread_.join();
  }

  bool started() const { return server_ != nullptr; }

  void Adopt(UniqueFd socket) override {
    grpc::AddInsecureChannelFromFd(server_.get(), socket.Release());
  }

 private:
  void AcceptAll() {
    Accept(&Service::RequestJoin, [this](ClientId client, const auto& request, const auto& reply) {
      registry_.Join(client, request, Now(), reply);
      deadlines_changed_();
    });
    Accept(&Service::RequestSplit, [this](ClientId client, const auto& request, const auto& reply) {
      registry_.Split(client, request, Now(), reply);
      deadlines_changed_();
    });
    Accept(&Service::RequestMulticast,
           [this](ClientId client, const auto& request, const auto& reply) {
             registry_.Multicast(client, request, Now(), reply);
             deadlines_changed_();
           });
    Accept(&Service::RequestRendezvous,
           [this](ClientId client, const auto& request, const auto& reply) {
             registry_.Offer(client, request, Now(), reply);
             deadlines_changed_();
           });
    Accept(&Service::RequestConfirm,
           [this](ClientId client, const auto& request, const auto& reply) {
             registry_.Confirm(client, request, reply);
           });
    Accept(&Service::RequestRelease,
           [this](ClientId client, const auto& request, const auto& reply) {
             reply(registry_.Release(client, request));
           });
    Accept(&Service::RequestLeave, [this](ClientId client, const auto& request, const auto& reply) {
      reply(EmptyOr(registry_.Leave(client, request, Now())));
    });
    Accept(&Service::RequestAbort, [this](ClientId client, const auto& request, const auto& reply) {
      reply(EmptyOr(registry_.Abort(client, request, Now())));
    });
    Accept(&Service::RequestShrink,
           [this](ClientId client, const auto& request, const auto& reply) {
             registry_.Shrink(client, request, Now(), reply);
             deadlines_changed_();
           });
    Accept(&Service::RequestAnnounce,
           [this](ClientId client, const auto& request, const auto& reply) {
             reply(EmptyOr(registry_.Announce(client, request, Now())));
             deadlines_changed_();
           });
    Accept(&Service::RequestWatch, [this](ClientId client, const auto& request, const auto& reply) {
      registry_.Watch(client, request, Now(), reply);
      deadlines_changed_();
    });
    Accept(&Service::RequestClaimRetained,
           [this](ClientId client, const auto& request, const auto& reply) {
             reply(registry_.ClaimRetained(client, request));
           });
    Accept(&Service::RequestKeepRetained,
           [this](ClientId client, const auto& request, const auto& reply) {
             reply(EmptyOr(registry_.KeepRetained(client, request)));
           });
    Accept(&Service::RequestDropRetained,
           [this](ClientId client, const auto& request, const auto& reply) {
             reply(EmptyOr(registry_.DropRetained(client, request)));
           });
    Accept(&Service::RequestAbortGroup,
           [this](ClientId client, const auto& request, const auto& reply) {
             reply(EmptyOr(registry_.AbortGroup(client, request, Now())));
           });
    Accept(&Service::RequestListGroups,
           [this](ClientId client, const auto& request, const auto& reply) {
             reply(registry_.List(client, Now(), ListGroupsNamed, request.name()));
           });
    Accept(&Service::RequestGetStatus,
           [this](ClientId client, const auto&, const auto& reply) { reply(GetStatus(client)); });
    const auto listing = [this](auto list) {
      return [this, list](ClientId client, const auto&, const auto& reply) {
        reply(registry_.List(client, Now(), list));
      };
    };
    Accept(&Service::RequestListRetained, listing(ListRetained));
    Accept(&Service::RequestListAllocations, listing(ListAllocations));
    Accept(&Service::RequestListClients, listing(ListClients));
  }

  // Calls handle(client, request, reply) for each call of one method whose token is good. The call
  // stays open, holding no thread, until `reply` runs.
  template <typename Base, typename Request, typename Message, typename Handle>
  void Accept(void (Base::*method)(grpc::ServerContext*, Request*,
                                   grpc::ServerAsyncResponseWriter<Message>*,
                                   grpc::CompletionQueue*, grpc::ServerCompletionQueue*, void*),
              Handle handle) {
    const auto call = std::make_shared<Call<Request, Message>>();
    auto* arrived = new Step([this, call, method, handle] {
      Accept(method, handle);
      const Reply<Message> reply = [call](absl::StatusOr<Message> result) {
        const bool verdict = !result.ok() && !absl::IsUnauthenticated(result.status()) &&
                             result.status() != Registry::Stopping();
        const grpc::Status status(static_cast<grpc::StatusCode>(result.status().code()),
                                  std::string(result.status().message()),
                                  verdict ? kVerdictDetails : "");
        call->writer.Finish(std::move(result).value_or(Message()), status, new Step([call] {}));
      };
      if (const auto client = registry_.Authenticate(call->Token()); client.ok()) {
        handle(client->client, call->request, reply);
      } else {
        reply(client.status());
      }
    });
    (service_.*method)(&call->context, &call->request, &call->writer, queue_.get(), queue_.get(),
                       arrived);
  }

  void Work() {
    void* tag = nullptr;
    bool ok = false;
    while (queue_->Next(&tag, &ok)) {
      const std::unique_ptr<Step> step(static_cast<Step*>(tag));
      const std::scoped_lock lock(step_mutex_);
      if (ok && !stopped_) (*step)();
    }
  }

  absl::StatusOr<v1::StatusReply> GetStatus(ClientId client) const {
    SYMM_ASSIGN_OR_RETURN(v1::StatusReply status, registry_.List(client, Now(), Summarise));
    status.set_version(SYMM_VERSION_STRING);
    status.set_protocol_version(kProtocolVersion);
    status.set_pid(getpid());
    status.set_runtime_dir(Printable(runtime_dir_));
    status.set_uptime_seconds(absl::ToInt64Seconds(Now() - started_));
    status.set_resident_bytes(ResidentBytes());
    status.set_multicast_slots(workshop_.slots());
    status.set_multicast_slots_used(workshop_.slots_used());
    return status;
  }

  Registry& registry_;
  const MulticastWorkshop& workshop_;
  const std::string runtime_dir_;
  const std::function<void()> deadlines_changed_;
  const absl::Time started_ = Now();
  Service service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::mutex step_mutex_;  // Nothing may be added to the queue once it is shut down.
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(
    Registry& registry, const MulticastWorkshop& workshop, const std::string& runtime_dir,
    std::function<void()> deadlines_changed) {
  auto server = std::make_unique<RunningServer>(registry, workshop, runtime_dir,
                                                std::move(deadlines_changed));
  if (!server->started()) return absl::InternalError("the gRPC server did not start");
  return server;
}

}  // namespace symm::daemon

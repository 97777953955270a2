#include "daemon/rpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>

#include <fstream>

#include "daemon/core/listing.h"
#include "daemon/rpc/clock.h"
#include "platform/text.h"
#include "proto/rules.h"
#include "symm/v1/daemon.grpc.pb.h"

namespace symm::daemon {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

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

class Service final : public v1::Daemon::CallbackService {
 public:
  Service(Registry& registry, std::string runtime_dir, std::function<void()> deadlines_changed)
      : registry_(registry),
        runtime_dir_(std::move(runtime_dir)),
        deadlines_changed_(std::move(deadlines_changed)) {}

  Reactor* Join(Context* context, const v1::JoinRequest* request, v1::JoinReply* out) override {
    return Serve(context, out, [&](ClientId client, const Reply<v1::JoinReply>& reply) {
      registry_.Join(client, *request, Now(), reply);
      deadlines_changed_();
    });
  }

  Reactor* Leave(Context* context, const v1::MemberId* request, v1::Empty* out) override {
    return Answer(context, out,
                  [&](ClientId client) { return EmptyOr(registry_.Leave(client, *request)); });
  }

  Reactor* Abort(Context* context, const v1::MemberId* request, v1::Empty* out) override {
    return Answer(context, out,
                  [&](ClientId client) { return EmptyOr(registry_.Abort(client, *request)); });
  }

  Reactor* Rendezvous(Context* context, const v1::RendezvousRequest* request,
                      v1::RendezvousReply* out) override {
    return Serve(context, out, [&](ClientId client, const Reply<v1::RendezvousReply>& reply) {
      registry_.Offer(client, *request, Now(), reply);
      deadlines_changed_();
    });
  }

  Reactor* Confirm(Context* context, const v1::ConfirmRequest* request, v1::Empty* out) override {
    return Serve(context, out, [&](ClientId client, const Reply<v1::Empty>& reply) {
      registry_.Confirm(client, *request, reply);
    });
  }

  Reactor* Release(Context* context, const v1::ReleaseRequest* request,
                   v1::ReleaseReply* out) override {
    return Answer(context, out,
                  [&](ClientId client) { return registry_.Release(client, *request); });
  }

  Reactor* GetStatus(Context* context, const v1::Empty* /*request*/, v1::StatusReply* out) override {
    return Answer(context, out, [&](ClientId client) -> absl::StatusOr<v1::StatusReply> {
      SYMM_ASSIGN_OR_RETURN(v1::StatusReply status, registry_.List(client, Now(), Summarise));
      status.set_version(SYMM_VERSION_STRING);
      status.set_protocol_version(kProtocolVersion);
      status.set_pid(getpid());
      status.set_runtime_dir(Printable(runtime_dir_));
      status.set_uptime_seconds(absl::ToInt64Seconds(Now() - started_));
      status.set_resident_bytes(ResidentBytes());
      return status;
    });
  }

  Reactor* ListGroups(Context* context, const v1::Empty* /*request*/,
                      v1::GroupsReply* out) override {
    return List(context, out, daemon::ListGroups);
  }

  Reactor* ListAllocations(Context* context, const v1::Empty* /*request*/,
                           v1::AllocationsReply* out) override {
    return List(context, out, daemon::ListAllocations);
  }

  Reactor* ListClients(Context* context, const v1::Empty* /*request*/,
                       v1::ClientsReply* out) override {
    return List(context, out, daemon::ListClients);
  }

 private:
  // Calls handle(client, reply) if the caller's token is good. The call stays open, holding no
  // thread, until `reply` runs.
  template <typename Message, typename Handle>
  Reactor* Serve(Context* context, Message* out, Handle handle) {
    Reactor* reactor = context->DefaultReactor();
    const Reply<Message> reply = [reactor, out](absl::StatusOr<Message> result) {
      if (result.ok()) *out = *std::move(result);
      reactor->Finish({static_cast<grpc::StatusCode>(result.status().code()),
                       std::string(result.status().message())});
    };
    const auto token = context->client_metadata().find(kTokenMetadata);
    const absl::StatusOr<ClientId> client =
        registry_.Authenticate(token == context->client_metadata().end()
                                   ? ""
                                   : std::string(token->second.data(), token->second.size()));
    if (client.ok()) {
      handle(*client, reply);
    } else {
      reply(client.status());
    }
    return reactor;
  }

  template <typename Message, typename Compute>
  Reactor* Answer(Context* context, Message* out, Compute compute) {
    return Serve(context, out,
                 [&](ClientId client, const Reply<Message>& reply) { reply(compute(client)); });
  }

  template <typename Message>
  Reactor* List(Context* context, Message* out,
                Message (*list)(const State&, ClientId, absl::Time)) {
    return Answer(context, out,
                  [&](ClientId client) { return registry_.List(client, Now(), list); });
  }

  Registry& registry_;
  const std::string runtime_dir_;
  const std::function<void()> deadlines_changed_;
  const absl::Time started_ = Now();
};

class RunningServer final : public GrpcServer {
 public:
  explicit RunningServer(std::unique_ptr<Service> service) : service_(std::move(service)) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.RegisterService(service_.get());
    server_ = builder.BuildAndStart();
  }

  ~RunningServer() override {
    if (started()) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }

  bool started() const { return server_ != nullptr; }

  void Adopt(UniqueFd socket) override {
    grpc::AddInsecureChannelFromFd(server_.get(), socket.Release());
  }

 private:
  std::unique_ptr<Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(
    Registry& registry, const std::string& runtime_dir, std::function<void()> deadlines_changed) {
  auto server = std::make_unique<RunningServer>(
      std::make_unique<Service>(registry, runtime_dir, std::move(deadlines_changed)));
  if (!server->started()) return absl::InternalError("the gRPC server did not start");
  return server;
}

}  // namespace symm::daemon

#include "daemon/rpc/channel_server.h"

#include <absl/strings/escaping.h>
#include <spdlog/spdlog.h>

#include "daemon/rpc/clock.h"
#include "platform/random.h"
#include "proto/rules.h"

namespace symm::daemon {

void ChannelServer::Adopt(UniqueFd socket, bool admin) {
  const int fd = socket.get();
  if (loop_.Watch(fd, [this, fd] { OnReadable(fd); }).ok()) {
    connections_.emplace(fd, Connection{std::move(socket), admin});
  }
}

void ChannelServer::OnReadable(int socket) {
  absl::StatusOr<std::optional<Packet>> received = ReceivePacket(socket);
  const bool open = received.ok();
  std::optional<Packet> packet = open ? *std::move(received) : std::nullopt;
  if (open && !packet.has_value()) return;
  v1::ChannelRequest request;
  if (!packet.has_value() || !request.ParseFromString(packet->bytes)) {
    if (open) spdlog::warn("dropped a client that sent rubbish");
    Drop(socket);
    return;
  }
  if (request.has_farewell()) {
    Drop(socket, /*farewell=*/true);
    return;
  }

  v1::ChannelReply reply;
  reply.set_id(request.id());
  std::vector<UniqueFd> descriptors = std::move(packet->descriptors);
  absl::Status status = Annotate(packet->damage, "symmd");
  if (status.ok()) status = Handle(connections_.at(socket), request, descriptors, reply);
  if (status.ok()) {
    std::vector<int> numbers;
    numbers.reserve(descriptors.size());
    for (const UniqueFd& descriptor : descriptors) numbers.push_back(descriptor.get());
    reply.set_ok(true);
    status = Annotate(SendPacket(socket, reply.SerializeAsString(), numbers), "symmd");
  }
  if (status.ok()) return;
  // A client that does not read its replies is dropped rather than waited for.
  ToProto(status, reply.mutable_error());
  if (!SendPacket(socket, reply.SerializeAsString(), {}).ok()) Drop(socket);
}

absl::Status ChannelServer::Handle(Connection& connection, const v1::ChannelRequest& request,
                                   std::vector<UniqueFd>& descriptors, v1::ChannelReply& reply) {
  std::vector<UniqueFd> given = std::exchange(descriptors, {});
  if (!connection.client.has_value()) {
    if (!request.has_hello()) return Invalid("the first request must be Hello");
    return Greet(connection, request.hello(), std::move(given), reply);
  }
  if (request.has_deposit()) {
    SYMM_ASSIGN_OR_RETURN(const std::vector<uint64_t> tickets,
                          registry_.Deposit(*connection.client, std::move(given)));
    reply.mutable_tickets()->Add(tickets.begin(), tickets.end());
    return absl::OkStatus();
  }
  if (request.has_fetch() &&
      std::cmp_less_equal(request.fetch().items_size(), kMaxPacketDescriptors)) {
    SYMM_ASSIGN_OR_RETURN(descriptors, registry_.Fetch(*connection.client, request.fetch()));
    return absl::OkStatus();
  }
  return Invalid("expected a Deposit, or a Fetch of at most %d items", kMaxPacketDescriptors);
}

absl::Status ChannelServer::Greet(Connection& connection, const v1::ChannelRequest::Hello& hello,
                                  std::vector<UniqueFd> descriptors, v1::ChannelReply& reply) {
  if (hello.protocol_version() != kProtocolVersion) {
    return Error(absl::StatusCode::kUnimplemented,
                 "the client speaks protocol %d and symmd speaks %d; use matching releases",
                 hello.protocol_version(), kProtocolVersion);
  }
  const int socket = connection.socket.get();
  SYMM_ASSIGN_OR_RETURN(const ucred peer, PeerCredentials(socket));
  const std::string token = absl::BytesToHexString(RandomBytes(kSecretBytes));
  SYMM_ASSIGN_OR_RETURN(const ClientId client,
                        registry_.Connect({.space = {peer.uid, hello.job_key()},
                                           .pid = peer.pid,
                                           .program = hello.program(),
                                           .token = token,
                                           .connected = Now(),
                                           .instance = hello.instance(),
                                           .admin = connection.admin}));
  connection.client = client;
  connection.identity = {peer.uid, hello.instance()};
  ledger_.Note(connection.identity, peer.pid);
  if (!descriptors.empty()) {
    const int process = descriptors.front().get();
    const auto on_exit = [this, socket, process] {
      if (WaitReadable(process, absl::InfinitePast())) Drop(socket);
    };
    if (loop_.Watch(process, on_exit).ok()) connection.process = std::move(descriptors.front());
  }
  spdlog::debug("client {} connected: pid {}, uid {}", client, peer.pid, peer.uid);
  reply.set_token(token);
  reply.set_client_id(client);
  return absl::OkStatus();
}

void ChannelServer::Drop(int socket, bool farewell) {
  Connection& connection = connections_.at(socket);
  loop_.Unwatch(socket);
  loop_.Unwatch(connection.process.get());
  if (connection.client.has_value()) {
    const bool may_linger = !farewell && connection.process.valid() &&
                            !WaitReadable(connection.process.get(), absl::InfinitePast());
    if (registry_.Disconnect(*connection.client, Now(), may_linger)) {
      exits_.Await(connection.identity, std::move(connection.process));
    } else {
      exits_.Forget(connection.identity);
    }
    spdlog::debug("client {} disconnected", *connection.client);
  }
  connections_.erase(socket);
}

}  // namespace symm::daemon

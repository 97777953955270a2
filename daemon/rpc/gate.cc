#include "daemon/rpc/gate.h"

#include <spdlog/spdlog.h>

#include "daemon/rpc/clock.h"
#include "daemon/rpc/interrupt_timer.h"
#include "platform/unix_socket.h"
#include "proto/rules.h"
#include "symm/v1/channel.pb.h"

namespace symm::daemon {
namespace {

// For administrators, health checks, and clients whose two sockets do not close together.
constexpr uint64_t kSpareGrpcSockets = 16;
constexpr const char* kRemedy = "give some up, or raise symmd's max-connections";

}  // namespace

absl::Status SendError(int socket, uint64_t id, const absl::Status& error) {
  v1::ChannelReply reply;
  reply.set_id(id);
  ToProto(error, reply.mutable_error());
  return SendPacket(socket, reply.SerializeAsString(), {});
}

Gate::Gate(const Quotas& quotas, std::optional<uid_t> only_uid)
    : only_uid_(only_uid),
      channels_(quotas.connections, "connections", kRemedy),
      grpc_sockets_(quotas.connections + kSpareGrpcSockets, "gRPC connections", kRemedy) {}

absl::StatusOr<Charge> Gate::Reserve(uid_t uid, Listener listener) const {
  if (only_uid_.has_value() && uid != *only_uid_) {
    return Error(absl::StatusCode::kPermissionDenied,
                 "this symmd is private to uid %d; uid %d needs its own, or the system's",
                 *only_uid_, uid);
  }
  // A client needs both sockets, and only the channel can tell it why it cannot have them.
  SYMM_ASSIGN_OR_RETURN(Charge grpc_charge, grpc_sockets_.Take(uid));
  if (listener == Listener::kGrpc) return grpc_charge;
  if (listener == Listener::kAdmin) return Charge();
  return channels_.Take(uid);
}

std::optional<Peer> Gate::Admit(UniqueFd socket, Listener listener) {
  const absl::StatusOr<ucred> peer = PeerCredentials(socket.get());
  absl::StatusOr<Charge> charge = peer.ok() ? Reserve(peer->uid, listener) : peer.status();
  if (charge.ok()) return Peer{std::move(socket), *peer, *std::move(charge)};

  if (peer.ok()) Complain(*peer, charge.status());
  if (listener != Listener::kGrpc) SendError(socket.get(), 0, charge.status()).IgnoreError();
  const InterruptTimer interrupts;
  socket.Reset();
  return std::nullopt;
}

void Gate::Complain(const ucred& client, const absl::Status& cause) {
  const int64_t second = absl::ToUnixSeconds(Now());
  spdlog::log(last_warning_.exchange(second) != second ? spdlog::level::warn : spdlog::level::debug,
              "hung up on pid {} of uid {}: {}", client.pid, client.uid,
              std::string(cause.message()));
}

}  // namespace symm::daemon

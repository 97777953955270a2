#include "daemon/rpc/grpc/grpc_relay.h"

#include <cerrno>

#include "daemon/rpc/interrupt_timer.h"
#include "platform/unix_socket.h"

namespace symm::daemon {
namespace {

bool IsPassing(int error) { return error == EAGAIN || error == EINTR; }

}  // namespace

absl::Status GrpcRelay::Start(int listener, const std::function<void(UniqueFd)>& serve) {
  const auto adopt = [this, serve](UniqueFd socket) { Adopt(std::move(socket), serve); };
  return thread_.Start(listener, adopt, [](absl::Time) { return absl::InfiniteFuture(); });
}

GrpcRelay::~GrpcRelay() {
  thread_.Stop();
  while (!connections_.empty()) Drop(connections_.begin());
}

void GrpcRelay::Adopt(UniqueFd socket, const std::function<void(UniqueFd)>& serve) {
  std::optional<Peer> peer = gate_.Admit(std::move(socket), Listener::kGrpc);
  if (!peer.has_value()) return;
  int pair[2] = {-1, -1};
  absl::Status status;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0) {
    status = SystemError(errno, "relay a connection");
  }
  UniqueFd served(pair[1]);
  const uid_t uid = peer->credentials.uid;
  const auto it = connections_.insert(
      connections_.end(), {*std::move(peer), UniqueFd(pair[0]), StreamMeter(limits_, uid)});
  status.Update(
      loop_.Watch(it->client.socket, [this, it] { OnReady(it, it->client, it->server); }));
  status.Update(
      loop_.Watch(it->server.socket, [this, it] { OnReady(it, it->server, it->client); }));
  if (status.ok()) {
    serve(std::move(served));
  } else {
    gate_.Complain(it->peer.credentials, status);
    Drop(it);
  }
}

void GrpcRelay::OnReady(Handle connection, End& ready, End& other) {
  const auto flowing = [&] { return std::pair(ready.unsent.empty(), other.unsent.empty()); };
  const auto before = flowing();
  // An end that is not being read is still woken by its hang-up, again and again.
  const bool open =
      Flush(ready) && (other.unsent.empty() ? Read(*connection, ready, other) && Flush(other)
                                            : !WaitFor(ready.socket, 0, absl::InfinitePast()));
  if (!open) {
    Drop(connection);
  } else if (flowing() != before) {
    loop_.Await(ready.socket, /*input=*/other.unsent.empty(), /*room=*/!ready.unsent.empty());
    loop_.Await(other.socket, /*input=*/ready.unsent.empty(), /*room=*/!other.unsent.empty());
  }
}

bool GrpcRelay::Read(Connection& connection, const End& from, End& to) {
  const bool from_client = &from == &connection.client;
  std::optional<InterruptTimer> interrupts;
  iovec room{buffer_.data(), buffer_.size()};
  if (from_client) {
    // Reading closes any descriptors that came along. A look is far cheaper than a timer.
    msghdr look{};
    look.msg_iov = &room;
    look.msg_iovlen = 1;
    const ssize_t seen = recvmsg(from.socket, &look, MSG_DONTWAIT | MSG_PEEK);
    if (seen < 0) return IsPassing(errno);
    if (seen > 0) room.iov_len = seen;
    if (seen == 0 || (look.msg_flags & MSG_CTRUNC) != 0) interrupts.emplace();
  }
  const ssize_t size = recv(from.socket, room.iov_base, room.iov_len, MSG_DONTWAIT);
  if (size <= 0) return size < 0 && IsPassing(errno);
  to.unsent.assign(buffer_.data(), size);
  if (!from_client) {
    connection.meter.FromServer(to.unsent);
    return true;
  }
  const absl::Status status = connection.meter.FromClient(to.unsent);
  if (!status.ok()) gate_.Complain(connection.peer.credentials, status);
  return status.ok();
}

bool GrpcRelay::Flush(End& end) {
  if (end.unsent.empty()) return true;
  const ssize_t sent =
      send(end.socket, end.unsent.data(), end.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return IsPassing(errno);
  end.unsent.erase(0, sent).shrink_to_fit();
  return true;
}

void GrpcRelay::Drop(Handle connection) {
  loop_.Unwatch(connection->client.socket);
  loop_.Unwatch(connection->server.socket);
  const InterruptTimer interrupts;
  connections_.erase(connection);
}

}  // namespace symm::daemon

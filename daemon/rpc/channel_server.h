#pragma once

#include <map>
#include <optional>
#include <vector>

#include "daemon/core/registry.h"
#include "daemon/rpc/event_loop.h"
#include "platform/unix_socket.h"

namespace symm::daemon {

// Serves the handle channel, on the event loop's thread, and notices when clients die.
class ChannelServer {
 public:
  ChannelServer(Registry& registry, EventLoop& loop) : registry_(registry), loop_(loop) {}

  void Adopt(UniqueFd socket);
  bool idle() const { return connections_.empty(); }

 private:
  struct Connection {
    UniqueFd socket;
    UniqueFd process = {};  // A pidfd. A child can keep the socket open after the client has died.
    std::optional<ClientId> client = {};
  };

  void OnReadable(int socket);
  // `descriptors` holds what came with the request, and then what goes with the reply.
  absl::Status Handle(Connection& connection, const v1::ChannelRequest& request,
                      std::vector<UniqueFd>& descriptors, v1::ChannelReply& reply);
  absl::Status Greet(Connection& connection, const v1::ChannelRequest::Hello& hello,
                     std::vector<UniqueFd> descriptors, v1::ChannelReply& reply);
  void Drop(int socket);

  Registry& registry_;
  EventLoop& loop_;
  std::map<int, Connection> connections_;  // By socket.
};

}  // namespace symm::daemon

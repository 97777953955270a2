#pragma once

#include <map>
#include <optional>
#include <vector>

#include "daemon/core/registry.h"
#include "daemon/rpc/exit_watch.h"
#include "platform/unix_socket.h"

namespace symm::daemon {

// Serves the handle channel, on the event loop's thread, and notices when clients die.
class ChannelServer {
 public:
  ChannelServer(Registry& registry, EventLoop& loop, Ledger& ledger)
      : registry_(registry), loop_(loop), ledger_(ledger), exits_(registry, loop, ledger) {}

  void Adopt(UniqueFd socket, bool admin);
  bool idle() const { return connections_.empty(); }

 private:
  struct Connection {
    UniqueFd socket;
    bool admin;
    UniqueFd process = {};  // A pidfd. A child can keep the socket open after the client has died.
    std::optional<ClientId> client = {};
    Process identity = {};
  };

  void OnReadable(int socket);
  // `descriptors` holds what came with the request, and then what goes with the reply.
  absl::Status Handle(Connection& connection, const v1::ChannelRequest& request,
                      std::vector<UniqueFd>& descriptors, v1::ChannelReply& reply);
  absl::Status Greet(Connection& connection, const v1::ChannelRequest::Hello& hello,
                     std::vector<UniqueFd> descriptors, v1::ChannelReply& reply);
  // After a farewell, the process touches no shared memory even though it lives.
  void Drop(int socket, bool farewell = false);

  Registry& registry_;
  EventLoop& loop_;
  Ledger& ledger_;
  ExitWatch exits_;
  std::map<int, Connection> connections_;  // By socket.
};

}  // namespace symm::daemon

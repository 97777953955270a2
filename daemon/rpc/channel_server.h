#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "daemon/core/registry.h"
#include "daemon/rpc/acceptor.h"
#include "daemon/rpc/closer.h"
#include "daemon/rpc/exit_watch.h"
#include "daemon/rpc/gate.h"
#include "platform/unix_socket.h"

namespace symm::daemon {

// Serves the handle channel, on the event loop's thread, and notices when clients die.
//
// A connection counts against the uid's quota for as long as it costs anything: until its
// descriptors are closed, those sent to it are read, and its process no longer has to be watched.
class ChannelServer {
 public:
  ChannelServer(Registry& registry, EventLoop& loop, StateFile& state_file, Closer& closer,
                Gate& gate)
      : registry_(registry),
        loop_(loop),
        state_file_(state_file),
        closer_(closer),
        gate_(gate),
        exits_(registry, loop, state_file) {}
  ChannelServer(const ChannelServer&) = delete;
  ChannelServer& operator=(const ChannelServer&) = delete;
  // The state file keeps its clients, for the next daemon.
  ~ChannelServer();

  void Listen(int socket, Listener listener);
  // For when the listeners' numbers have come to mean other sockets.
  void ResetListeners() { std::ranges::for_each(acceptors_, &Acceptor::Reset); }
  void Adopt(UniqueFd socket, Listener listener);
  // Call it before each poll. Returns when to call again.
  absl::Time Tend(absl::Time now);
  bool idle() const { return connections_.empty(); }

 private:
  struct Connection {
    Peer peer;
    bool admin;
    UniqueFd process = {};  // A pidfd. A child can keep the socket open after the client has died.
    std::optional<ClientId> client = {};
    Process identity = {};
    bool sent_descriptors = false;  // And has not been seen to read them.
    bool superseded = false;        // Its process has become another program.
  };

  void OnReadable(int socket);
  void OnExit(int socket);
  // For a request to leave, to abort, to withdraw or to time out.
  absl::Status GiveUp(ClientId client, const v1::ChannelRequest& request);
  // The programs that the process ran before it became `image` touch no memory any more.
  void NoteExec(const ucred& process, uint32_t image);
  void Answer(Connection& connection, const v1::ChannelRequest& request, Packet& packet);
  // Takes from `given` what it keeps. Returns what goes with the reply.
  absl::StatusOr<std::vector<UniqueFd>> Handle(Connection& connection,
                                               const v1::ChannelRequest& request,
                                               std::vector<UniqueFd>& given,
                                               v1::ChannelReply& reply);
  absl::Status Greet(Connection& connection, const v1::ChannelRequest::Hello& hello,
                     std::vector<UniqueFd>& given, v1::ChannelReply& reply);
  // After a farewell, the process touches no shared memory even though it lives.
  void Drop(int socket, bool farewell = false);
  void Close(Peer peer);

  Registry& registry_;
  EventLoop& loop_;
  StateFile& state_file_;
  Closer& closer_;
  Gate& gate_;
  ExitWatch exits_;
  std::list<Acceptor> acceptors_;
  std::map<int, Connection> connections_;  // By socket.
  std::vector<Peer> undelivered_;          // Dropped, with descriptors that they have not read.
  absl::Time next_sweep_ = absl::InfinitePast();
};

}  // namespace symm::daemon

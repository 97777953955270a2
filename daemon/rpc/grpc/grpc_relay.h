#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "daemon/rpc/acceptor.h"
#include "daemon/rpc/gate.h"
#include "daemon/rpc/grpc/stream_meter.h"

namespace symm::daemon {

// Accepts gRPC connections and copies their bytes to and from gRPC, on a thread of its own.
//
// gRPC never gets a client's socket. It could not say when one closes or whose memory it is
// holding, and a descriptor sent there could stop its thread for good (see InterruptTimer).
class GrpcRelay {
 public:
  // `serve` gets gRPC's end of each connection.
  static absl::StatusOr<std::unique_ptr<GrpcRelay>> Start(int listener, Gate& gate,
                                                          const CallLimits& limits,
                                                          std::function<void(UniqueFd)> serve);
  GrpcRelay(const GrpcRelay&) = delete;
  GrpcRelay& operator=(const GrpcRelay&) = delete;
  ~GrpcRelay();

  // As Acceptor::Reset, from any thread.
  void ResetListener();

 private:
  struct End {
    int socket;
    std::string unsent = {};  // While there is any, the other end is not read.
  };

  struct Connection {
    Peer peer;
    UniqueFd inner;
    StreamMeter meter;
    End client = {peer.socket.get()};
    End server = {inner.get()};
  };
  using Handle = std::list<Connection>::iterator;

  GrpcRelay(std::unique_ptr<EventLoop> loop, int listener, Gate& gate, const CallLimits& limits,
            std::function<void(UniqueFd)> serve);

  void Work();
  void Adopt(UniqueFd socket);
  void OnReady(Handle connection, End& ready, End& other);
  // Both return false once the connection is over.
  bool Read(Connection& connection, const End& from, End& to);
  static bool Flush(End& end);
  void Drop(Handle connection);

  std::unique_ptr<EventLoop> loop_;
  Gate& gate_;
  const StreamMeter::Budget budget_;
  const std::function<void(UniqueFd)> serve_;
  Acceptor acceptor_;
  std::list<Connection> connections_;
  std::vector<char> buffer_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> listener_is_new_{false};
  std::thread thread_;
};

}  // namespace symm::daemon

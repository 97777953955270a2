#pragma once

#include <array>
#include <functional>
#include <list>
#include <string>

#include "daemon/rpc/gate.h"
#include "daemon/rpc/grpc/stream_meter.h"
#include "daemon/rpc/listener_thread.h"

namespace symm::daemon {

// Accepts gRPC connections and copies their bytes to and from gRPC, on a thread of its own.
//
// gRPC never gets a client's socket. It could not say when one closes or whose memory it is
// holding, and a descriptor sent there could stop its thread for good (see InterruptTimer).
class GrpcRelay {
 public:
  GrpcRelay(Gate& gate, const CallLimits& limits) : gate_(gate), limits_(limits) {}
  GrpcRelay(const GrpcRelay&) = delete;
  GrpcRelay& operator=(const GrpcRelay&) = delete;
  ~GrpcRelay();

  // `serve` gets gRPC's end of each connection.
  absl::Status Start(int listener, const std::function<void(UniqueFd)>& serve);
  void ResetListener() { thread_.ResetListener(); }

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

  void Adopt(UniqueFd socket, const std::function<void(UniqueFd)>& serve);
  void OnReady(Handle connection, End& ready, End& other);
  // Both return false once the connection is over.
  bool Read(Connection& connection, const End& from, End& to);
  static bool Flush(End& end);
  void Drop(Handle connection);

  Gate& gate_;
  const CallLimits& limits_;
  std::list<Connection> connections_;
  std::array<char, 16 << 10> buffer_{};
  ListenerThread thread_;
  EventLoop& loop_ = thread_.loop();
};

}  // namespace symm::daemon

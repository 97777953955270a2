#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/multicast/allocator.h"
#include "daemon/rpc/closer.h"
#include "daemon/rpc/event_loop.h"
#include "daemon/rpc/state_file.h"

namespace symm::daemon {

class Acceptor;
class ChannelServer;
class Gate;
class GrpcRelay;
class GrpcServer;

// Everything between the listening sockets and the registry. For the event loop's thread.
class Transport {
 public:
  // All must outlive it.
  struct Parts {
    Registry& registry;
    EventLoop& loop;
    StateFile& state_file;
    Closer& closer;
    const MulticastAllocator& multicast;
  };

  struct Options {
    std::string runtime_dir;
    int channel_listener = -1;
    int grpc_listener = -1;
    int admin_listener = -1;  // -1 for none.
    Quotas quotas = {};
    std::optional<uid_t> only_uid = {};  // Refuse every other.
  };

  static absl::StatusOr<std::unique_ptr<Transport>> Start(const Parts& parts,
                                                          const Options& options);
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  // The registry must be closed first, so that no request is left waiting.
  ~Transport();

  // Call it before each poll. Returns when to call again.
  absl::Time Tend(absl::Time now);
  // For when the listeners' numbers have come to mean other sockets.
  void ResetListeners();
  bool idle() const;

 private:
  Transport();

  std::unique_ptr<Gate> gate_;
  std::unique_ptr<GrpcServer> grpc_;
  std::unique_ptr<GrpcRelay> relay_;
  std::unique_ptr<ChannelServer> channel_;
  std::vector<std::unique_ptr<Acceptor>> acceptors_;
};

}  // namespace symm::daemon

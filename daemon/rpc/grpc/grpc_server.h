#pragma once

#include <functional>
#include <memory>

#include "daemon/core/registry.h"
#include "daemon/rpc/grpc/call_limits.h"

namespace symm::daemon {

// Serves symm.v1.Daemon, health and reflection, on threads of its own. It holds each uid to its
// CallLimits and lets uids take turns; the registry decides everything else.
class GrpcServer {
 public:
  struct Callbacks {
    std::function<void()> deadlines_changed;  // After each request that may have set a deadline.
    std::function<absl::StatusOr<v1::StatusReply>(ClientId viewer)> status;
  };

  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Registry& registry,
                                                           const CallLimits& limits,
                                                           Callbacks callbacks);

  // The registry must be closed first, so that no request is left waiting.
  virtual ~GrpcServer() = default;

  // Takes over a connection. It must not come straight from a client: see GrpcRelay.
  virtual void Adopt(UniqueFd socket) = 0;
};

}  // namespace symm::daemon

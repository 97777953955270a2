#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/core/registry.h"
#include "daemon/multicast/allocator.h"
#include "daemon/rpc/grpc/call_limits.h"

namespace symm::daemon {

// Serves symm.v1.Daemon, health and reflection, on threads of its own. It holds each uid to its
// CallLimits and lets uids take turns; the registry decides everything else.
class GrpcServer {
 public:
  // `deadlines_changed` is called after each request that may have set a deadline.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Registry& registry,
                                                           const MulticastAllocator& multicast,
                                                           const std::string& runtime_dir,
                                                           const CallLimits& limits,
                                                           std::function<void()> deadlines_changed);

  // The registry must be closed first, so that no request is left waiting.
  virtual ~GrpcServer() = default;

  // Takes over a connection. It must not come straight from a client: see GrpcRelay.
  virtual void Adopt(UniqueFd socket) = 0;
};

}  // namespace symm::daemon

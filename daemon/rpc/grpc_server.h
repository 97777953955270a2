#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/core/registry.h"
#include "daemon/multicast/workshop.h"

namespace symm::daemon {

// Serves symm.v1.Daemon, health and reflection, on threads of its own. It only translates: the
// registry decides everything.
class GrpcServer {
 public:
  // `deadlines_changed` is called after each request that may have set a deadline.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Registry& registry,
                                                           const MulticastWorkshop& workshop,
                                                           const std::string& runtime_dir,
                                                           std::function<void()> deadlines_changed);

  // The registry must be closed first, so that no request is left waiting.
  virtual ~GrpcServer() = default;

  // Takes over an accepted connection.
  virtual void Adopt(UniqueFd socket) = 0;
};

}  // namespace symm::daemon

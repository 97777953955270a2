#pragma once

#include <memory>
#include <vector>

#include "daemon/service/settings.h"
#include "daemon/service/socket_dir.h"

namespace symm::daemon {

// Everything that the daemon listens on.
struct Sockets {
  // Uses those of `activated` that systemd made, and makes the rest. An admin socket among them
  // needs no admin-dir.
  static absl::StatusOr<Sockets> Open(const Settings& settings, bool is_private,
                                      std::vector<UniqueFd> activated);

  std::unique_ptr<SocketDir> runtime_dir;
  std::unique_ptr<SocketDir> admin_dir;  // May be null.
  int channel = -1;
  int grpc = -1;
  int admin = -1;
  UniqueFd metrics;  // May be invalid.
  TcpAddress metrics_address;
};

// Containers mount the runtime directory, so the admin socket must be outside it.
absl::Status CheckDirectories(const std::string& runtime_dir, const std::string& admin_dir);

}  // namespace symm::daemon

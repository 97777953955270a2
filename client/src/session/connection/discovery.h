// Finding the daemon, or starting one.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/src/session/connection/daemon_stub.h"
#include "proto/rules.h"

namespace symm::client {

struct DaemonChoice {
  std::optional<std::string> runtime_dir = {};  // Unset: from the environment, as is the key.
  std::optional<std::string> job_key = {};
  bool start_private = true;  // Also whether to wait for a daemon that is restarting.
  bool admin = false;
  std::string system_dir = kSystemRuntimeDir;
};

struct FoundDaemon {
  std::unique_ptr<DaemonStub> stub;
  DaemonAddress address;
};

// Connects to the directory named, if one is. Otherwise tries the system daemon, then this user's
// private one.
absl::StatusOr<FoundDaemon> FindDaemon(const DaemonChoice& choice);
// Connects to that daemon, or its successor. It starts a private one that has gone, if it may.
absl::StatusOr<std::unique_ptr<DaemonStub>> ConnectTo(const DaemonAddress& address);

}  // namespace symm::client

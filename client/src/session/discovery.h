// Finding the daemon, or starting one.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/src/session/connection.h"

namespace symm::client {

struct DaemonChoice {
  std::optional<std::string> runtime_dir = {};  // Unset: from the environment, as is the key.
  std::optional<std::string> job_key = {};
  bool start_private = true;
};

// Connects to the directory named, if one is. Otherwise tries the system daemon, then this user's
// private one.
absl::StatusOr<std::unique_ptr<Connection>> ConnectToDaemon(const DaemonChoice& choice);

}  // namespace symm::client

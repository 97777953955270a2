#pragma once

#include "daemon/service/settings.h"

namespace symm::daemon {

struct Mode {
  bool is_private = false;  // Serve only this user.
  bool detach = false;      // Once listening, the calling process exits 0 and a child goes on.
};

// Serves until SIGTERM or SIGINT, or until it has been idle for `idle_exit`. Call it before
// starting any thread. kAlreadyExists if another daemon has a directory.
absl::Status Serve(const Settings& settings, Mode mode);

}  // namespace symm::daemon

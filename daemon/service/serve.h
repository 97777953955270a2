#pragma once

#include <absl/time/time.h>

#include "daemon/service/runtime_dir.h"

namespace symm::daemon {

// Serves until SIGTERM or SIGINT, or until it has had no client for `idle_exit`. Call it before
// starting any thread.
absl::Status Serve(const RuntimeDir& dir, absl::Duration idle_exit, uint32_t multicast_slots);

}  // namespace symm::daemon

#pragma once

#include <absl/time/time.h>

#include <chrono>

namespace symm::daemon {

// The daemon's clock. It has no meaningful epoch, and setting the date does not move it.
inline absl::Time Now() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace symm::daemon

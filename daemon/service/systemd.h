#pragma once

#include <absl/time/time.h>
#include <systemd/sd-daemon.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

// The service manager. Without one, every call does nothing. libsystemd is loaded only when there
// is one, so a relocatable tree neither carries nor needs it.
class Systemd {
 public:
  // Finds the manager from the environment. Call it before opening any descriptor.
  static absl::StatusOr<Systemd> Find();

  std::vector<UniqueFd> TakeSockets() { return std::exchange(sockets_, {}); }
  // What earlier daemons stored, by name.
  std::map<std::string, UniqueFd> TakeStored() { return std::exchange(stored_, {}); }

  bool listening() const { return notify_ != nullptr; }
  // Infinite if there is no watchdog.
  absl::Duration watchdog() const { return watchdog_; }
  // How many descriptors it will store. Only systemd 254 and later say.
  std::optional<size_t> capacity() const { return capacity_; }

  // These are thread-safe. Those with no result log a failure.
  void Notify(const std::string& state) const;
  absl::Status Store(const std::string& name, int descriptor) const;
  void Remove(const std::string& name) const;

 private:
  decltype(&sd_pid_notify_with_fds) notify_ = nullptr;
  absl::Duration watchdog_ = absl::InfiniteDuration();
  std::optional<size_t> capacity_;
  std::vector<UniqueFd> sockets_;
  std::map<std::string, UniqueFd> stored_;
};

}  // namespace symm::daemon

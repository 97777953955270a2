#pragma once

#include <map>

#include "daemon/core/registry.h"
#include "daemon/rpc/allowance.h"
#include "daemon/rpc/clock.h"
#include "daemon/rpc/event_loop.h"
#include "daemon/rpc/state_file.h"
#include "platform/unix_socket.h"

namespace symm::daemon {

// Tells the registry when a process that is not connected has exited. For the event loop's thread.
class ExitWatch {
 public:
  // Starts with the state file's absent clients, which the registry must have inherited.
  ExitWatch(Registry& registry, EventLoop& loop, StateFile& state_file)
      : registry_(registry), loop_(loop), state_file_(state_file) {
    for (auto& [process, pidfd] : state_file.TakeAbsent()) Await(process, std::move(pidfd));
  }

  // Without a pidfd, an earlier watch goes on. `charge` is kept as long as the watch.
  void Await(const Process& process, UniqueFd pidfd, Charge charge = {}) {
    if (!pidfd.valid()) return;
    Unwatch(process);
    const auto on_exit = [this, process, fd = pidfd.get(), charge = std::move(charge)] {
      if (!WaitReadable(fd, absl::InfinitePast())) return;
      registry_.Exited(process, Now());
      Forget(process);
    };
    if (loop_.Watch(pidfd.get(), on_exit).ok()) watched_.emplace(process, std::move(pidfd));
  }

  void Forget(const Process& process) {
    Unwatch(process);
    state_file_.Forget(process);
  }

 private:
  void Unwatch(const Process& process) {
    if (const auto entry = watched_.extract(process)) loop_.Unwatch(entry.mapped().get());
  }

  Registry& registry_;
  EventLoop& loop_;
  StateFile& state_file_;
  std::map<Process, UniqueFd> watched_;
};

}  // namespace symm::daemon

#pragma once

#include <absl/time/time.h>

#include <functional>
#include <map>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

// Calls handlers when descriptors become readable. Only Wake may be used from another thread.
class EventLoop {
 public:
  EventLoop();

  // Not OK if it could not be made, and is of no use.
  const absl::Status& status() const { return status_; }

  // A handler may be called spuriously, and may unwatch any descriptor, its own too.
  absl::Status Watch(int fd, std::function<void()> handler);
  void Unwatch(int fd);
  // Changes what a watched descriptor's handler is called for. A hang-up always counts.
  void Await(int fd, bool input, bool room);

  // Handles one batch of events, waiting for one for at most `patience`.
  void Poll(absl::Duration patience);
  // Makes the current or next Poll return.
  void Wake() const;

 private:
  UniqueFd epoll_;
  UniqueFd wakeup_;
  std::map<int, std::function<void()>> handlers_;
  absl::Status status_;
};

}  // namespace symm::daemon

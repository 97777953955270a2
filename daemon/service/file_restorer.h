#pragma once

#include "daemon/rpc/state_file.h"
#include "daemon/service/sockets.h"

namespace symm::daemon {

// Keeps the daemon's files in their directories, which may be cleaned while it runs. Otherwise the
// next rank to start would find no daemon, or start a second one. For the event loop's thread.
class FileRestorer {
 public:
  // All must outlive it.
  FileRestorer(const Sockets& sockets, StateFile& state_file, const Registry& registry)
      : sockets_(sockets), state_file_(state_file), registry_(registry) {}

  // Returns when to call again, or why the daemon should stop. Its clients then go to the one that
  // has the directory. `may_stop` says whether that would lose nothing, and a client would start
  // another. `reset_listeners` is called when their numbers have come to mean other sockets.
  absl::StatusOr<absl::Time> Poll(absl::Time now, const std::function<bool()>& may_stop,
                                  const std::function<void()>& reset_listeners);

 private:
  absl::Status Restore();

  const Sockets& sockets_;
  StateFile& state_file_;
  const Registry& registry_;
  absl::Time due_ = absl::InfinitePast();
  bool was_missing_ = false;
  absl::Status last_error_;  // As last logged.
};

}  // namespace symm::daemon

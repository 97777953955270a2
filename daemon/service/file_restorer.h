#pragma once

#include "daemon/rpc/state_file.h"
#include "daemon/service/sockets.h"

namespace symm::daemon {

// Keeps the daemon's files in their directories, which may be cleaned while it runs. Otherwise the
// next rank to start would find no daemon, or start a second one. For the event loop's thread.
class FileRestorer {
 public:
  // All must outlive it. With `on_demand`, a client starts another daemon whenever there is none.
  FileRestorer(const Sockets& sockets, StateFile& state_file, const Registry& registry,
               std::function<void()> reset_listeners, bool on_demand)
      : sockets_(sockets),
        state_file_(state_file),
        registry_(registry),
        reset_listeners_(std::move(reset_listeners)),
        on_demand_(on_demand) {}

  // Returns when to call again, or why the daemon should stop. Its clients then go to the one that
  // has the directory. `is_idle` says whether stopping would lose nothing.
  absl::StatusOr<absl::Time> Poll(absl::Time now, const std::function<bool()>& is_idle);

 private:
  absl::Status Restore();

  const Sockets& sockets_;
  StateFile& state_file_;
  const Registry& registry_;
  const std::function<void()> reset_listeners_;  // Their numbers have come to mean other sockets.
  const bool on_demand_;
  absl::Time due_ = absl::InfinitePast();
  bool was_missing_ = false;
  absl::Status last_error_;  // As last logged.
};

}  // namespace symm::daemon

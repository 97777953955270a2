#pragma once

#include <absl/time/time.h>

#include <map>
#include <set>
#include <string>
#include <tuple>

#include "daemon/core/state.h"

namespace symm::daemon {

// The clients that follow events. Each has a queue of its own, so one that lags loses only its own.
class Watchers {
 public:
  static constexpr int kMaxQueued = 1024;
  static constexpr size_t kMaxPerUid = 32;
  // How long a wait must last to be an event.
  static constexpr absl::Duration kStall = absl::Seconds(5);

  explicit Watchers(State& state) : state_(state), outbox_(state.outbox) {}

  void Watch(ClientId client, absl::Time deadline, Reply<v1::WatchReply> reply);
  void Remove(ClientId client, const absl::Status& cause);
  void Publish(const std::vector<ScopedEvent>& events);
  // Kernels tell nobody when they stall or fail, so while anyone watches, this looks every second.
  // Returns when to call again.
  absl::Time Expire(absl::Time now);

 private:
  struct Watcher {
    v1::WatchReply queued;
    Reply<v1::WatchReply> reply;
    absl::Time deadline = absl::InfiniteFuture();
  };

  void Flush(Watcher& watcher);
  void Survey(absl::Time now);

  const State& state_;
  Outbox& outbox_;
  std::map<ClientId, Watcher> watchers_;
  std::set<std::tuple<QualifiedName, uint64_t, std::string>> told_;  // With the ID and the kind.
  absl::Time next_survey_;
};

}  // namespace symm::daemon

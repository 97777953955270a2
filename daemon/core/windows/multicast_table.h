#pragma once

#include <map>

#include "daemon/core/windows/multicast_set_up.h"
#include "daemon/core/windows/window_table.h"

namespace symm::daemon {

// The windows of a group whose multicast is being set up, by number. Each outcome goes to its
// window.
class MulticastTable {
 public:
  MulticastTable(const GroupContext& group, WindowTable& windows)
      : group_(group), windows_(windows) {}

  void Report(const v1::MulticastRequest& request, absl::Time now, Reply<v1::MulticastReply> reply);
  // An object that nobody waits for any more is dropped.
  void Deliver(uint64_t number, const MulticastResult& result);
  // A copy of the descriptor of an object that is being set up.
  absl::StatusOr<UniqueFd> Fetch(uint64_t number) const;

  // To drive one directly: Open it, change it, and Review. The window must exist.
  MulticastSetUp& Open(uint64_t number);
  void Review();

  // Fails them all, for the reason that the group is broken.
  void Fail() {
    for (auto& [number, set_up] : std::exchange(open_, {})) set_up.Fail(group_.broken);
  }
  // As MulticastSetUp::Expire.
  absl::Status Expire(absl::Time now, absl::Time waited_until);
  absl::Time deadline() const { return SoonestDeadline(open_); }

  const std::map<uint64_t, MulticastSetUp>& all() const { return open_; }

 private:
  const GroupContext& group_;
  WindowTable& windows_;
  std::map<uint64_t, MulticastSetUp> open_;
};

}  // namespace symm::daemon

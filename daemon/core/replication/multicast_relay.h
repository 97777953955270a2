#pragma once

#include <map>
#include <string>

#include "daemon/core/windows/multicast_set_up.h"
#include "symm/v1/cluster.pb.h"

namespace symm::daemon {

// Carries the reports of one multicast set-up between nodes. A node shows only its latest step, and
// another node may be a step behind, so this holds each report back until it is in turn.
class MulticastRelay {
 public:
  // For a report of this node's that the set-up has taken. The node has `local_ranks` ranks.
  void NoteLocal(const v1::MulticastRequest& report, int local_ranks);
  void Apply(const v1::GroupState::Multicast& told, MulticastSetUp& set_up, absl::Time now);
  // Gives the set-up the other nodes' reports that have come into turn.
  void CatchUp(MulticastSetUp& set_up, absl::Time now);
  v1::GroupState::Multicast Describe(uint64_t number, const MulticastSetUp& set_up) const;

 private:
  using Reports = std::map<int, v1::MulticastRequest>;  // By rank.

  Reports local_;   // Of the present step.
  Reports shown_;   // Of the last step that all this node's ranks have taken.
  Reports remote_;  // The latest of each rank.
  std::string remote_handle_;
};

}  // namespace symm::daemon

#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/core/groups/group.h"
#include "daemon/core/replication/snapshot.h"

namespace symm::daemon {

v1::GroupState::NumberSet ToBounds(const NumberSet& numbers);
NumberSet FromBounds(const v1::GroupState::NumberSet& message);

// The other nodes of one group: how far each has got, and which have been lost. It turns their
// departures, aborts and losses into the group's.
class Peers {
 public:
  // cluster.proto explains the sets.
  struct Peer {
    std::vector<int> ranks;
    bool heard = false;
    bool given_up = false;
    NumberSet published;
    NumberSet settled;
    NumberSet released;
    NumberSet splits_done;
    // In its latest state.
    std::set<uint64_t> multicasts;
    std::set<uint64_t> splits;
  };

  // Pins each remote rank to every number, until its node says that it has released that one.
  explicit Peers(Group& group);

  // Notes how far that node has got. False if its state is to be ignored.
  bool Accept(const std::string& node, const v1::GroupState& state);
  void ApplyMembership(const std::string& node, const v1::GroupState& state);
  void ApplyAbsence(const std::string& node, Absence absence);
  // Adds what ApplyMembership reads, and what is awaited of each peer.
  void Describe(Snapshot::Group& snapshot) const;

  bool AnyHas(NumberSet Peer::* set, uint64_t number) const;
  // Leaves out those that have gone, or have been given up.
  bool AllHave(NumberSet Peer::* set, uint64_t number) const;
  const std::map<std::string, Peer>& all() const { return peers_; }
  const std::string& own_node() const { return own_node_; }

 private:
  // Null unless one of its ranks can still touch its peers' memory.
  Peer* FindAttached(const std::string& node);
  bool IsAttached(const Peer& peer) const;
  bool FinishedHere() const;
  // For when `node` has gone on without this one.
  void StandDown(const std::string& node);
  // Counts that node's ranks as lost. `why` follows its name.
  void GiveUp(const std::string& node, const std::string& why);

  Group& group_;
  std::string own_node_;
  std::map<std::string, Peer> peers_;
};

}  // namespace symm::daemon

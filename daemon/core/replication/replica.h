#pragma once

#include <map>
#include <string>
#include <vector>

#include "daemon/core/replication/multicast_relay.h"
#include "daemon/core/replication/peers.h"

namespace symm::daemon {

// Keeps the set-ups of one group in step with its copies on other nodes. It records from the
// group's events what this node has finished, and replays the other nodes' steps into the group.
class Replica final : public GroupObserver {
 public:
  // A node tells of a step once all its ranks have taken it, so that writes grow with nodes. After
  // this long it tells of those that have, so that every node can say who is late.
  static constexpr absl::Duration kStraggling = absl::Seconds(1);
  // Of each kind of set-up, a node's state has the oldest few. The rest wait their turn, which
  // keeps it far below etcd's limit on a request.
  static constexpr int kMostShown = 32;
  static constexpr size_t kOfferBytes = 256 << 10;

  explicit Replica(Group& group);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() override = default;

  // Lowers `due` to when time alone could change the result.
  Snapshot::Group TakeSnapshot(absl::Time now, absl::Time& due);
  // A state may repeat what is known, or come late. Returns what comes of the splits it completes.
  std::vector<Formation> Apply(const GroupStates& states, absl::Time now);

  const Group& group() const { return group_; }
  Peers& peers() { return peers_; }
  const std::string& node() const { return peers_.own_node(); }

 private:
  void OnWindowAdded(uint64_t number, Window& window) override;
  void OnRendezvousFailed(uint64_t number, const absl::Status& cause) override;
  void OnRendezvousRepeated(uint64_t number) override { settled_.Insert(number); }
  void OnMulticastEnded(uint64_t number, const MulticastSetUp& set_up) override;
  void OnSplitComplete(uint64_t number) override;
  void OnOutcomesLearnt(const NumberSet& rendezvous_over, const NumberSet& rendezvous_succeeded,
                        const NumberSet& splits_over) override;
  void AfterConfirm() override { FailMissedSetUps(); }
  void AfterMulticastReport(const v1::MulticastRequest& report, absl::Time now) override;
  void BeforeSplit(uint64_t number) override;

  // This node's offers and confirmations. With `partly`, even if some of its ranks lack theirs.
  v1::GroupState::Rendezvous DescribeRendezvous(uint64_t number, bool partly) const;
  v1::GroupState::Split DescribeSplit(uint64_t number) const;
  void DescribeOpenSetUps(absl::Time now, absl::Time& due, v1::GroupState& state);
  NumberSet Released() const;

  void ApplyRendezvous(const v1::GroupState::Rendezvous& told, absl::Time now);
  void FollowPublications();
  void ApplyMulticastsAndSplits(const v1::GroupState& state, absl::Time now,
                                std::vector<Formation>& parts);
  // Whether another node has finished that split with an earlier daemon of this one.
  bool MissedSplit(uint64_t number) const;
  void FailMissedSetUps();

  Group& group_;
  Peers peers_{group_};
  std::vector<int> local_ranks_;
  std::map<uint64_t, MulticastRelay> relays_;
  // cluster.proto explains these.
  NumberSet published_;
  NumberSet settled_;
  NumberSet splits_done_;
  // Shown until every peer is done with that number.
  std::map<uint64_t, v1::GroupState::Rendezvous> failed_rendezvous_;
  std::map<uint64_t, v1::GroupState::Multicast> ended_multicasts_;
  std::map<uint64_t, v1::GroupState::Split> complete_splits_;
};

}  // namespace symm::daemon

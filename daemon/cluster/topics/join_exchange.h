#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/cluster/topics/group_exchange.h"
#include "daemon/cluster/topics/sealing.h"

namespace symm::daemon {

// How a topic's nodes come to form a group.
//
// Each posts its waiting ranks. When they are complete, rank 0's node writes a roster, on the
// condition that no node's ranks have changed. Every node, that one too, makes the group when it
// reads the roster.
class JoinExchange {
 public:
  // Ranks of a node that arrive within this of each other cost one write, or none if they are all.
  static constexpr absl::Duration kBatching = absl::Milliseconds(30);

  JoinExchange(Registry& registry, const TopicKeys& keys, const GroupExchange& groups)
      : registry_(registry), keys_(keys), groups_(groups.by_tag()) {}

  // These three are as in Topic.
  void Update(const Snapshot::Topic& topic, absl::Time now);
  bool Apply(const LeaseView& leases, absl::Time now);
  void AddDesired(std::vector<DesiredKey>& desired);

  bool has_key() const { return posted_.attempt() != 0 || refusal_.has_value(); }
  bool has_waiting_ranks() const { return has_waiting_ranks_; }
  // When to call Update again.
  absl::Time due() const { return due_; }

 private:
  // A roster of this node's.
  struct Draft {
    // Seals the secret for those that it lacks.
    void Invite(const KeyPair& pair, const std::string& tag,
                const std::set<std::string>& public_keys);

    v1::Roster roster;
    std::string secret;
    uint64_t attempt = 0;    // That it would complete; 0 if the group exists.
    std::string ranks = {};  // The roster without its secrets, serialized.
    std::map<std::string, int64_t> conditions = {};
  };

  bool ApplyRosters(absl::Time now);
  bool ApplyRefusals(const LeaseView& leases, absl::Time now);
  bool ApplyJoins(absl::Time now);
  void ReviseDrafts();

  Registry& registry_;
  const TopicKeys& keys_;
  const std::map<std::string, GroupExchange::Entry>& groups_;  // By tag, as are the drafts.
  const KeyPair pair_;
  absl::Time due_ = absl::InfiniteFuture();
  bool has_waiting_ranks_ = false;

  v1::JoinState posted_;
  uint64_t edition_ = 0;     // Counts its changes.
  std::string posted_text_;  // With the key and the refusal. Empty once any of them has changed.
  std::optional<v1::JoinState::Refusal> refusal_;
  absl::Time refusal_ends_;
  std::map<std::string, uint64_t> met_;  // The other nodes' attempts that the posted one has met.
  std::set<uint64_t> spent_;             // Those known to have failed.
  std::string last_applied_;             // Sums up what the registry was last given.
  std::map<std::string, Draft> drafts_;
  // By name: the revision of each roster that did not fit, and the edition that it was tried for.
  std::map<std::string, std::pair<int64_t, uint64_t>> declined_;
};

}  // namespace symm::daemon

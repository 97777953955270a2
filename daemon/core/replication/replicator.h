#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/replication/replica.h"
#include "daemon/core/state.h"

namespace symm::daemon {

// Keeps joins and groups in step with other nodes. It follows the state's events, and gives the
// state what other nodes say through the calls that this node's requests use.
class Replicator final : public LifecycleObserver {
 public:
  explicit Replicator(State& state);
  Replicator(const Replicator&) = delete;
  Replicator& operator=(const Replicator&) = delete;
  ~Replicator() override = default;

  // Whether that namespace's groups may have ranks on other nodes.
  bool Spans(const Namespace& space) const { return !node().empty() && !space.job_key.empty(); }
  Snapshot TakeSnapshot(absl::Time now);

  // Gives that attempt the ranks that wait on other nodes. Returns the roster if it is now complete
  // and rank 0 is here, which makes it this daemon's to write.
  std::optional<v1::Roster> ApplyJoins(const QualifiedName& name, uint64_t attempt,
                                       const JoinStates& others, absl::Time now);
  void RefuseJoin(const QualifiedName& name, uint64_t attempt, const absl::Status& cause);
  // Makes the group, if the ranks that the roster has on this node are all waiting.
  bool ApplyRoster(const QualifiedName& name, const v1::Roster& roster, const std::string& secret,
                   absl::Time now);

  void ApplyStates(const GroupKey& key, const GroupStates& states, absl::Time now);
  void ApplyAbsence(const GroupKey& key, const std::string& node, Absence absence);

 private:
  void OnGroupAdded(Group& group) override;
  void OnGroupRemoved(const GroupKey& key) override { replicas_.erase(key); }
  std::string OnJoinFailed(const QualifiedName& name, const Formation& formation) override;

  const std::string& node() const { return state_.cluster.node(); }
  // Null unless that attempt is under way.
  Formation* FindAttempt(const QualifiedName& name, uint64_t attempt);

  State& state_;
  std::map<GroupKey, Replica> replicas_;  // Of the groups that span nodes.
  std::vector<std::pair<QualifiedName, Snapshot::Refusal>> refusals_;
};

}  // namespace symm::daemon

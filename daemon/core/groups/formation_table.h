#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/find_or_null.h"
#include "daemon/core/groups/formation.h"
#include "daemon/core/groups/group_table.h"

namespace symm::daemon {

// The joins that are under way, one for each name. Each ends as a group, or as an error for all
// its ranks.
class FormationTable {
 public:
  FormationTable(GroupTable& groups, Outbox& outbox, uint64_t state_id)
      : groups_(groups), outbox_(outbox), state_id_(state_id) {}

  void set_observer(LifecycleObserver& observer) { observer_ = &observer; }

  // It starts a new one if that rank has already heard of a withdrawal from the one that is there.
  void Add(const QualifiedName& name, Arrival arrival, absl::Time now);
  // For what comes of a split or a shrink: settles it, or has it wait for the ranks that it lacks.
  void AddChild(const Group& parent, Formation formation, absl::Time now);
  // Null if there is none.
  Formation* Find(const QualifiedName& name) { return FindOrNull(formations_, name); }
  // Removes the arrival that is repeating the join which gave `info`, from whichever launch.
  std::optional<Arrival> TakeRepeat(const QualifiedName& name, const v1::RankInfo& info);

  // Ends each one whose outcome is known.
  void Settle(absl::Time now);
  // Makes the group now. `members` has a place for each rank, and those that wait take theirs.
  void Complete(const QualifiedName& name, uint64_t generation, const std::string& secret,
                std::vector<Member> members, absl::Time now);
  void Clear(const absl::Status& cause);

  auto begin() { return formations_.begin(); }
  auto end() { return formations_.end(); }
  auto begin() const { return formations_.begin(); }
  auto end() const { return formations_.end(); }

 private:
  // Answers its ranks. It is not in the table, or is about to leave it.
  void Conclude(const QualifiedName& name, Formation& formation, absl::Time now);
  void MakeGroup(GroupIdentity identity, std::vector<Member> members, Formation& formation,
                 absl::Time now);
  // Moves ranks that wait under a name into another launch's replacement of exactly those ranks.
  // Otherwise launches never meet.
  void PlaceReplacements(absl::Time now);
  // Fails it if a rank that it waits for can no longer come.
  void CheckOrigin(const Namespace& space, Formation& formation) const;

  GroupTable& groups_;
  Outbox& outbox_;
  const uint64_t state_id_;
  LifecycleObserver* observer_ = &LifecycleObserver::None();
  std::map<QualifiedName, Formation> formations_;
};

}  // namespace symm::daemon

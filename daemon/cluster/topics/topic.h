#pragma once

#include <string>
#include <vector>

#include "daemon/cluster/topics/join_exchange.h"

namespace symm::daemon {

// One name of one job: what passes between the registry and the folder in which its nodes meet. It
// does no input or output of its own.
class Topic {
 public:
  Topic(Registry& registry, const std::string& root, std::string node, QualifiedName name)
      : keys_(root, std::move(node), std::move(name)),
        groups_(registry, keys_),
        joins_(registry, keys_, groups_) {}
  Topic(const Topic&) = delete;
  Topic& operator=(const Topic&) = delete;
  ~Topic() = default;

  // Takes the registry's latest snapshot.
  void Update(Snapshot::Topic topic, absl::Time now) {
    groups_.Update(std::move(topic.groups), now);
    joins_.Update(topic, now);
  }
  // Gives the registry what is new in the folder. Returns whether there was any such thing.
  bool Apply(const Folder& folder, const LeaseView& leases, absl::Time now) {
    keys_.Read(folder);
    const bool news = joins_.Apply(leases, now);
    return groups_.Apply(folder, leases, now) || news;
  }
  // Adds the keys that this node should have there. A group's state comes before the join state
  // that it replaces, so the node is never without both.
  void AddDesired(std::vector<DesiredKey>& desired) {
    groups_.AddDesired(desired);
    joins_.AddDesired(desired);
  }

  const TopicKeys& keys() const { return keys_; }
  bool needs_folder() const { return joins_.has_key() || !groups_.by_tag().empty(); }
  bool idle() const { return !needs_folder() && !joins_.has_waiting_ranks(); }
  // When to call Update, and Apply, even if nothing has changed.
  absl::Time update_due() const { return joins_.due(); }
  absl::Time apply_due() const { return groups_.due(); }

 private:
  TopicKeys keys_;
  GroupExchange groups_;
  JoinExchange joins_;
};

}  // namespace symm::daemon

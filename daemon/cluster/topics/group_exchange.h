#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/cluster/topics/topic_keys.h"
#include "daemon/core/registry.h"

namespace symm::daemon {

// What is known of the nodes' leases.
struct LeaseView {
  std::function<bool(const std::string& node)> is_up;
  absl::Duration lease;
  absl::Time in_touch_since;  // With no gap that another node's lease could have ended in.
  absl::Time granted_at;      // When this node last needed a new lease.
};

// Passes the states of a topic's groups between the registry and the folder, and works out why a
// node has none there.
class GroupExchange {
 public:
  struct Entry {
    Snapshot::Group local;
    std::string key;
    std::map<std::string, int64_t> heard;  // The revision of each node's state.
    absl::Time founded = absl::InfinitePast();
    absl::Time vouched_at = absl::InfinitePast();  // When the others last all counted this node in.
    std::map<std::string, absl::Time> missing;     // Since when a node is up, and has no state.
  };

  GroupExchange(Registry& registry, TopicKeys& keys) : registry_(registry), keys_(keys) {}

  // These three are as in Topic.
  void Update(std::vector<Snapshot::Group> groups, absl::Time now);
  bool Apply(const Folder& folder, const LeaseView& leases, absl::Time now);
  void AddDesired(std::vector<DesiredKey>& desired) const;

  const std::map<std::string, Entry>& by_tag() const { return groups_; }
  // When to call Apply again, to decide on a node that has no state.
  absl::Time due() const { return due_; }

 private:
  bool ApplyStates(const std::string& tag, Entry& group, const Folder& folder, absl::Time now);
  // Empty while it is too early to say.
  std::optional<Absence> Explain(const std::string& node, Entry& group, const LeaseView& leases,
                                 absl::Time now);
  bool ApplyAbsences(const std::string& tag, Entry& group, const Folder& folder,
                     const LeaseView& leases, absl::Time now);

  Registry& registry_;
  TopicKeys& keys_;
  std::map<std::string, Entry> groups_;
  absl::Time due_ = absl::InfiniteFuture();
};

}  // namespace symm::daemon

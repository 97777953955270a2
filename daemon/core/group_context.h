#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <string>
#include <vector>

#include "daemon/core/member.h"
#include "daemon/core/observers.h"
#include "daemon/core/outbox.h"

namespace symm::daemon {

// What is fixed when a group forms.
struct GroupIdentity {
  uint64_t id = 0;
  QualifiedName name = {};
  uint64_t generation = 0;
  std::string secret = {};
  google::protobuf::Map<std::string, std::string> settings = {};
  absl::Time created = {};
  uint64_t state_id = 0;   // Of the state file that records its clients.
  bool recovered = false;  // From an earlier daemon.

  GroupKey key() const { return {id, name.space}; }
};

// What all parts of a group read. Only the Group changes it.
struct GroupContext {
  const GroupIdentity identity;
  std::vector<Member> members;  // In rank order.
  Outbox& outbox;
  GroupObserver* observer = &GroupObserver::None();
  absl::Status broken = {};  // Why no more windows or splits can be made.

  bool spans_nodes() const { return std::ranges::any_of(members, &Member::remote); }
};

}  // namespace symm::daemon

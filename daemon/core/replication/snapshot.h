// What passes between the registry and the thread that talks to other nodes.
#pragma once

#include <absl/time/time.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/identity.h"
#include "platform/status.h"
#include "symm/v1/cluster.pb.h"

namespace symm::daemon {

// What the daemon has to tell other nodes, and what it awaits from them.
struct Snapshot {
  struct Join {
    v1::JoinState state;  // With no key and no refusal.
    absl::Time latest_arrival;
  };
  struct Refusal {
    uint64_t attempt;
    absl::Status cause;
  };
  struct Peer {
    bool heard;
    bool given_up;
  };
  struct Group {
    GroupKey key;
    std::string secret;
    v1::Roster roster;  // With no key and no secrets.
    v1::GroupState state;
    std::map<std::string, Peer> peers;  // The nodes whose ranks may still touch shared memory.
    bool recovered;                     // From an earlier daemon.
    bool finished;                      // This node's ranks have all gone.
  };
  // All that goes by one name.
  struct Topic {
    std::optional<Join> join;
    std::vector<Refusal> refusals;  // Since the last snapshot.
    std::vector<Group> groups;
  };

  std::map<QualifiedName, Topic> topics;
  bool awaits_clients = false;              // Of an earlier daemon.
  absl::Time due = absl::InfiniteFuture();  // When time alone could change it.
};

// By node.
using JoinStates = std::map<std::string, v1::JoinState>;
// In the order in which they were written, each with its node's name.
using GroupStates = std::vector<std::pair<std::string, v1::GroupState>>;

// Why a node has no key in a group.
enum class Absence : uint8_t {
  kWithdrew,  // It never took its ranks.
  kSilent,    // Its ranks count as lost, but may be running.
  kWentOn,    // The same, and it did so while this node had no lease.
  kFinished,  // Its daemon is up, and knows of no rank.
};

}  // namespace symm::daemon

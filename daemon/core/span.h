#pragma once

#include <absl/time/time.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/core/member.h"
#include "daemon/core/numbers.h"

namespace symm::daemon {

// What a group keeps if it has ranks on other nodes. Each of its daemons has a copy of the group,
// and feeds it the other nodes' shares. cluster.proto explains the sets.
struct Span {
  // A node tells of a step once all its ranks have taken it, so that writes grow with nodes. After
  // this long it tells of those that have, so that every node can say who is late.
  static constexpr absl::Duration kStraggling = absl::Seconds(1);
  // Of each kind of set-up, a share has the oldest few. The rest wait their turn, which keeps it
  // far below etcd's limit on a request.
  static constexpr int kMostShown = 32;
  static constexpr size_t kOfferBytes = 256 << 10;

  struct Peer {
    std::vector<int> ranks;
    bool heard = false;
    Numbers published;
    Numbers settled;
    Numbers released;
    Numbers splits_done;
    // In its latest share.
    std::set<uint64_t> multicasts;
    std::set<uint64_t> splits;
  };

  std::string node;
  std::map<std::string, Peer> peers;
  Numbers published;
  Numbers settled;
  Numbers splits_done;
  // Kept until every peer is done with that number.
  std::map<uint64_t, v1::Share::Meeting> failures;
  std::map<uint64_t, v1::Share::Multicast> conclusions;
  std::map<uint64_t, v1::Share::Split> wishes;
  std::set<std::string> given_up;
  absl::Status out_of_step;
  std::string loss;  // A sentence on the first node that was lost.
};

// What has become of a node that has no key in a group.
enum class NodeFate : uint8_t {
  kWithdrew,  // It never took its seats.
  kSilent,    // Its ranks count as lost, but may be running.
  kWentOn,    // The same, and it did so while this node had no lease.
  kFinished,  // Its daemon is up, and knows of no rank.
};

// Shares, in the order in which they were written, each with its node's name.
using Shares = std::vector<std::pair<std::string, v1::Share>>;

}  // namespace symm::daemon

// What the daemon has to tell other nodes, and what it awaits from them.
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

struct Outlook {
  struct Join {
    v1::Application application;  // With no key and no refusal.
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
  struct Membership {
    uint64_t id;
    std::string secret;
    v1::Charter roster;  // With no key and no invitations.
    v1::Share share;
    std::map<std::string, Peer> peers;  // The nodes whose ranks may still touch shared memory.
    bool recovered;                     // From an earlier daemon.
    bool finished;                      // This node's ranks have all gone.
  };
  // All that goes by one name.
  struct Matter {
    std::optional<Join> join;
    std::vector<Refusal> refusals;  // Since the last look.
    std::vector<Membership> groups;
  };

  std::map<QualifiedName, Matter> matters;
  bool awaits_clients = false;              // Of an earlier daemon.
  absl::Time due = absl::InfiniteFuture();  // When time alone could change it.
};

// By node.
using Applications = std::map<std::string, v1::Application>;

}  // namespace symm::daemon

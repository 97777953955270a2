// Everything that the daemon knows.
#pragma once

#include <absl/time/time.h>

#include <map>
#include <optional>
#include <set>
#include <string>

#include "daemon/core/formation.h"
#include "daemon/core/group.h"
#include "daemon/core/hooks.h"
#include "daemon/core/quotas.h"
#include "daemon/core/vault.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

struct Client {
  Namespace space;
  pid_t pid = 0;
  std::string program;
  std::string token;
  absl::Time connected;
  uint64_t instance = 0;
  bool admin = false;
  std::map<uint64_t, UniqueFd> deposits = {};  // By ticket.
  // Once it has announced all that it holds: the keys of the joins that it will repeat.
  std::optional<std::set<uint64_t>> joining = {};

  Process process() const { return {space.uid, instance}; }
};

// As a viewer, the daemon itself. It sees what an administrator does.
inline constexpr ClientId kDaemon = 0;

struct State {
  Quotas quotas;
  Hooks hooks;
  std::map<ClientId, Client> clients = {};
  std::map<QualifiedName, Formation> formations = {};
  // A name may have several while the ranks of an old generation are still leaving.
  std::map<GroupKey, Group> groups = {};
  Vault vault{hooks};
  v1::NodesReply cluster = {};  // As the daemon last saw it.

  // Whether that namespace's groups may have ranks on other nodes.
  bool Spans(const Namespace& space) const {
    return !cluster.node().empty() && !space.job_key.empty();
  }
  bool IsAdmin(ClientId viewer) const { return viewer == kDaemon || clients.at(viewer).admin; }
  bool Sees(ClientId viewer, const Namespace& space) const {
    return IsAdmin(viewer) || clients.at(viewer).space == space;
  }
};

}  // namespace symm::daemon

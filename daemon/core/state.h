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
#include "daemon/core/recent_keys.h"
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
  bool keeps_time = false;  // Whether only it can say that its calls are overdue.
  std::map<uint64_t, UniqueFd> deposits = {};  // By ticket.
  // Once it has announced all that it holds: the keys of the joins that it has yet to repeat.
  std::optional<std::set<uint64_t>> joining = {};
  RecentKeys set_ups = {};

  Process process() const { return {space.uid, instance}; }
  // Notes that the set-up's request, or its withdrawal, has been taken.
  void NoteSetUp(uint64_t key) {
    set_ups.Add(key);
    if (joining.has_value()) joining->erase(key);
  }
  QualifiedName Qualify(const std::string& name, const std::string& launch) const {
    return {space, name, {}, space.job_key.empty() ? launch : ""};
  }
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
  // Whether the daemon's clock alone may end that rank's waits.
  bool TimesOut(const Member& member) const {
    const auto client = clients.find(member.client);
    return member.present() && client != clients.end() && !client->second.keeps_time;
  }
  bool IsAdmin(ClientId viewer) const { return viewer == kDaemon || clients.at(viewer).admin; }
  bool Sees(ClientId viewer, const Namespace& space) const {
    return IsAdmin(viewer) || clients.at(viewer).space == space;
  }
};

}  // namespace symm::daemon

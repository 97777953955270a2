// Everything that the daemon knows.
#pragma once

#include <absl/time/time.h>

#include <map>
#include <string>

#include "daemon/core/formation.h"
#include "daemon/core/group.h"
#include "daemon/core/member.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

struct Client {
  Namespace space;
  pid_t pid = 0;
  std::string program;
  std::string token;
  absl::Time connected;
  std::map<uint64_t, UniqueFd> deposits = {};  // By ticket.
};

struct QualifiedName {
  Namespace space;
  std::string name;

  auto operator<=>(const QualifiedName&) const = default;
};

struct State {
  std::map<ClientId, Client> clients;
  std::map<QualifiedName, Formation> formations;
  // By ID. A name may have several while the ranks of an old generation are still leaving.
  std::map<uint64_t, Group> groups;
};

}  // namespace symm::daemon

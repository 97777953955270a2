// What one client may see of the state: its own namespace, or all of it for an administrator.
#pragma once

#include "daemon/core/state.h"

namespace symm::daemon {

// Fills in only the counts, quotas and usage.
v1::StatusReply Summarise(const State& state, ClientId viewer, absl::Time now);
// Those of that name, in detail, or with none all of them.
v1::GroupsReply ListGroups(const State& state, ClientId viewer, absl::Time now,
                           const std::string& name);
v1::AllocationsReply ListAllocations(const State& state, ClientId viewer, absl::Time now);
v1::ClientsReply ListClients(const State& state, ClientId viewer, absl::Time now);
v1::NodesReply ListNodes(const State& state, ClientId viewer, absl::Time now);
v1::RetainedReply ListRetained(const State& state, ClientId viewer, absl::Time now);

}  // namespace symm::daemon

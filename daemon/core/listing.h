// What one client may see of the state: its own namespace.
#pragma once

#include "daemon/core/state.h"

namespace symm::daemon {

// Fills in only the counts.
v1::StatusReply Summarise(const State& state, ClientId viewer, absl::Time now);
v1::GroupsReply ListGroups(const State& state, ClientId viewer, absl::Time now);
v1::AllocationsReply ListAllocations(const State& state, ClientId viewer, absl::Time now);
v1::ClientsReply ListClients(const State& state, ClientId viewer, absl::Time now);

}  // namespace symm::daemon

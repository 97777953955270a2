#pragma once

#include "daemon/core/clients/client_table.h"
#include "daemon/core/clients/quotas.h"
#include "daemon/core/groups/formation_table.h"
#include "daemon/core/groups/group_table.h"
#include "daemon/core/retained/retained_buffers.h"

namespace symm::daemon {

// All that one node's requests work on. Each table owns its part, and uses only those above it.
struct State {
  // `counters` must outlive it.
  State(Hooks given_hooks, const Quotas& limits, Counters& counters, uint64_t state_id)
      : hooks(std::move(given_hooks)),
        quotas(limits, *this),
        clients(quotas, counters),
        groups(clients, outbox, counters),
        formations(groups, outbox, state_id),
        retained(hooks, quotas, outbox, counters, state_id) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() = default;

  const Hooks hooks;
  Outbox outbox;
  const QuotaMeter quotas;  // It counts what the tables hold.
  ClientTable clients;
  GroupTable groups;
  FormationTable formations;
  RetainedBuffers retained;
  v1::NodesReply cluster;  // As the daemon last saw it.
};

}  // namespace symm::daemon

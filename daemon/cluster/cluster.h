#pragma once

#include <functional>
#include <string>
#include <thread>

#include "daemon/cluster/options.h"
#include "daemon/core/registry.h"
#include "daemon/rpc/event_loop.h"

namespace symm::daemon {

// Starts the thread that joins the registry to those of other nodes, through etcd. No request ever
// waits for it, so whatever is wrong with etcd touches only joins and set-ups across nodes. It
// sleeps in `wakeups`, which must be woken when the registry changes, and calls `deadlines_changed`
// when it has changed the registry itself.
//
// Start it before any client connects, and stop it before Registry::Close. If groups then span
// nodes, it leaves the lease to the next daemon.
std::jthread StartCluster(const ClusterOptions& options, const std::string& runtime_dir,
                          Registry& registry, EventLoop& wakeups,
                          std::function<void()> deadlines_changed);

}  // namespace symm::daemon

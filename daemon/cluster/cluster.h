#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/cluster/options.h"
#include "daemon/core/registry.h"
#include "daemon/rpc/event_loop.h"

namespace symm::daemon {

// Joins the registry to those of other nodes, through etcd, on a thread of its own. No request ever
// waits for that thread, so whatever is wrong with etcd touches only joins and set-ups across
// nodes.
class Cluster {
 public:
  // What to give Registry::SetCluster before any client connects.
  static v1::NodesReply Initially(const ClusterOptions& options);

  // The thread sleeps in `wakeups`, which must be woken when the registry changes.
  // `deadlines_changed` is called when this has changed it.
  static std::unique_ptr<Cluster> Start(const ClusterOptions& options,
                                        const std::string& runtime_dir, Registry& registry,
                                        EventLoop& wakeups,
                                        std::function<void()> deadlines_changed);

  // Comes before Registry::Close. If groups span nodes, it leaves the lease to the next daemon.
  virtual ~Cluster() = default;
};

}  // namespace symm::daemon

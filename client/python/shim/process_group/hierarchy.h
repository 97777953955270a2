#pragma once

#include "client/python/shim/bootstrap/node_layout.h"
#include "client/python/shim/process_group/network.h"
#include "client/python/shim/process_group/strategy.h"

namespace symm::shim {

struct Networks {
  std::shared_ptr<Network> world;
  std::shared_ptr<Network> rail;
  std::shared_ptr<Network> barriers;  // Along the rail, in an order of their own.
};

// Collectives over nodes with equally many ranks: symm within each node, and a network along each
// rail, which is the ranks with the same place in theirs. A rank takes only its own share of a
// message onto its rail, so all of a node's links carry it together, and once.
std::shared_ptr<Strategy> NewHierarchy(DomainPtr domain, NodeLayout layout, Networks networks);

}  // namespace symm::shim

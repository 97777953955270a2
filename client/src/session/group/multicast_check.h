// The check that guards a group's first use of multicast: a switch that binds and maps may still
// give wrong sums.
#pragma once

#include <functional>
#include <vector>

#include "client/src/session/group/multicast.h"
#include "kernels/planning/planner.h"

namespace symm::client {

// Its three steps, which refer to the arguments. `setup` is called once the scratch has its
// multicast address. The kernel waits for no peer, since the daemon's agreement orders the steps.
std::vector<MulticastStep> MulticastCheck(const LocalRank& self, const WindowView& scratch,
                                          Queue& queue,
                                          std::function<kernels::PlannerSetup()> setup);

}  // namespace symm::client

// Creating a communicator on symm if it can serve it, and otherwise in the real NCCL.
//
// Each function is the start of a SetUp: it waits for nobody, and gives the part that does.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "client/nccl/handover/join_attempt.h"

namespace symm::nccl {

std::function<void()> StartCreation(Applicant applicant);
// For an old rank of a growing communicator that symm serves. Only the rank that made the ID knows
// its server, and it tells the others through a group on the host.
std::function<void()> StartGrowth(Applicant applicant, int old_size);

// These two are for a parent that has been handed over. `child` is null for a rank with no color.
std::function<void()> StartRealSplit(const std::shared_ptr<Communicator>& parent,
                                     const std::shared_ptr<Communicator>& child,
                                     const Config& config, int color, int key);
std::function<void()> StartRealShrink(const std::shared_ptr<Communicator>& parent,
                                      const std::shared_ptr<Communicator>& child,
                                      const std::set<int>& excluded, int flags);

}  // namespace symm::nccl

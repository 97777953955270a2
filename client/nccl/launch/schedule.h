// In what order, and on which streams, the calls of an NCCL group are launched.
//
// Communicators go in the order of their groups' IDs, which every rank sees alike. Each one's
// collectives keep their order, and after them its sends and receives go together. A communicator's
// calls all run on one stream, between the earlier and the later work of every stream that they
// named. Ranks take turns, so that a full queue never keeps a peer from starting.
#pragma once

#include <vector>

#include "client/nccl/launch/call.h"

namespace symm::nccl {

void LaunchTogether(const std::vector<NcclCall>& calls);

}  // namespace symm::nccl

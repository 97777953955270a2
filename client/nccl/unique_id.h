// A unique ID is a group's name, and the node that it was made on. Making one needs no daemon, so a
// process may fork afterwards.
#pragma once

#include <string>

#include "client/nccl/abi.h"

namespace symm::nccl {

std::string NewGroupName();
NcclId IdFor(const std::string& name);
// Refuses one from another library or node.
std::string NameIn(const NcclId& id);

// Refuses a size that cannot be on one node, by symm's limit or by what the job's launcher says.
// Ranks on the ID's own node can learn of the others in no other way.
void CheckFitsOneNode(int size);

}  // namespace symm::nccl
